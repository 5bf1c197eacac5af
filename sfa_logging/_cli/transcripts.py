"""Printing a conversation for people."""

from __future__ import annotations

from sfa_logging._base.text import printable
from sfa_logging._llm.messages import Message


def print_message(message: Message, indent: str = "") -> None:
    lines = message.content.expandtabs(4).splitlines()
    lines += [f"-> {call.name}({call.arguments})" for call in message.tool_calls]
    for line in lines:
        print(indent + printable(line))
