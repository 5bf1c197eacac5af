"""Answer a question about the files in the current folder, with any OpenAI-compatible endpoint.

    export OPENAI_BASE_URL=http://localhost:8080/v1   # and OPENAI_API_KEY, if it needs one
    export SFA_LOGGING_SESSIONDIR=sessions
    python chat_agent.py --model my-model "What does this project do?"

No line here logs a call to the model. `sfa-log requests` lists them all the same, and with
SFA_REPLAY set to the run's id the agent gives the same answer offline.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import openai

import sfa_logging

__version__ = "1.0.0"

MOST_TURNS = 8
LONGEST_RESULT = 4000
READ_TOOL = {
    "type": "function",
    "function": {
        "name": "read",
        "description": "Return the start of a text file, or the names in a folder such as '.'.",
        "parameters": {
            "type": "object",
            "properties": {"path": {"type": "string"}},
            "required": ["path"],
        },
    },
}

run = sfa_logging.current_run()


def read(path):
    place = Path(path).resolve().relative_to(Path.cwd().resolve())
    if any(part.startswith(".") for part in place.parts):
        raise PermissionError("hidden files are not shown")
    if place.is_dir():
        return "\n".join(sorted(name for name in os.listdir(place) if not name.startswith(".")))
    with place.open(encoding="utf-8", errors="replace") as file:
        return file.read(LONGEST_RESULT)


def use_tool(call):
    """Return the tool's result, or what went wrong, so that the model can try again."""
    try:
        with run.tool(call.function.name, call.function.arguments) as tool:
            result = read(**json.loads(call.function.arguments))
            tool.set_output(result)
            return result
    except (OSError, TypeError, ValueError) as error:
        return f"error: {error}"


def answer(question, client, **options):
    messages = [
        {"role": "system", "content": "Answer briefly. Read the project's files if you need to."},
        {"role": "user", "content": question},
    ]
    with run.node("answer", type="react", max_iterations=MOST_TURNS, tools=[READ_TOOL]):
        for _ in range(MOST_TURNS):
            with run.step():
                reply = client.chat.completions.create(
                    messages=messages, tools=[READ_TOOL], **options
                )
                message = reply.choices[0].message
                if not message.tool_calls:
                    return message.content
                messages.append(message.to_dict())
                messages += [
                    {"role": "tool", "tool_call_id": call.id, "content": use_tool(call)}
                    for call in message.tool_calls
                ]
    sys.exit(f"no answer after {MOST_TURNS} turns")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question")
    parser.add_argument("--model", default="gpt-4o-mini")
    parser.add_argument("--max-tokens", type=int, default=500, help="for each reply")
    sfa_logging.add_arguments(parser)
    args = parser.parse_args()
    sfa_logging.configure(args, agent="chat-agent")

    run.set_input(args.question)
    client = openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none")
    text = answer(args.question, client, model=args.model, max_tokens=args.max_tokens)
    run.set_output(text)
    print(text)


if __name__ == "__main__":
    main()
