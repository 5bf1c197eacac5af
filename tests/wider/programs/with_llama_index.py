import asyncio
import os

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def main():
    model = OpenAI("gpt-4o", api_base=os.environ["OPENAI_BASE_URL"])
    print(await FunctionAgent(tools=[add], llm=model).run("Add 1 and 2"))


asyncio.run(main())
