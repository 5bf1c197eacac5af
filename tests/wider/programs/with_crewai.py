from crewai import Agent, Crew, Task
from crewai.tools import tool


@tool("add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


clerk = Agent(role="clerk", goal="Add", backstory="Good at sums", tools=[add], llm="gpt-4o")
task = Task(description="Add 1 and 2", expected_output="The sum", agent=clerk)
print(Crew(agents=[clerk], tasks=[task]).kickoff())
