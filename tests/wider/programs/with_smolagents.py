from smolagents import OpenAIServerModel, ToolCallingAgent, tool


@tool
def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: One of them.
        b: The other.
    """
    return a + b


print(ToolCallingAgent([add], OpenAIServerModel("gpt-4o"), verbosity_level=0).run("Add 1 and 2"))
