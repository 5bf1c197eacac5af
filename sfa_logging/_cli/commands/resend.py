"""`sfa-log resend`: send a recorded LLM request again."""

from __future__ import annotations

import argparse
import json
import os
import sys
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from sfa_logging._base.errors import CommandError, NotFoundError
from sfa_logging._base.settings import MEGABYTE, REPLAY_VARIABLE
from sfa_logging._base.text import to_json
from sfa_logging._cli.commands.requests import print_message
from sfa_logging._cli.resending import choose_destination, guess_wire, key_headers, send
from sfa_logging._cli.selection import local_finder
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._journal.calls import find_call
from sfa_logging._llm.answer import LARGEST_BODY, ModelAnswer
from sfa_logging._llm.formats import WIRES, wires_at
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.json_values import Json, mapping, word
from sfa_logging._llm.messages import answered_messages
from sfa_logging._masking.text import MASK, mask
from sfa_logging._masking.values import clean

EXAMPLES = """\
examples:
  sfa-log resend last                      the latest call, to where it went before
  sfa-log resend req-1771684222104 --model gpt-4o-mini
  sfa-log resend request.json --url http://localhost:8080/v1
  jq '.temperature = 0' request.json | sfa-log resend - --url https://api.openai.com/v1

format               key                         configured URL
OpenAI               OPENAI_API_KEY              OPENAI_BASE_URL
Anthropic            ANTHROPIC_API_KEY           ANTHROPIC_BASE_URL
Anthropic on Vertex  CLOUDSDK_AUTH_ACCESS_TOKEN  ANTHROPIC_VERTEX_BASE_URL
Gemini               GEMINI_API_KEY              GOOGLE_GEMINI_BASE_URL
Bedrock              AWS_BEARER_TOKEN_BEDROCK    AWS_ENDPOINT_URL_BEDROCK_RUNTIME
Ollama               OLLAMA_API_KEY              OLLAMA_HOST

Without --url, a recorded request goes where it went before, and any other body
to the configured URL. The key goes only to --url or the configured URL, or if
there is neither, to the provider's own API. So a project on Vertex, and Bedrock
outside us-east-1, need one of the two. Nothing is signed, and no redirect is
followed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", help="an id, a prefix, 'last', a file, or - for stdin")
    parser.add_argument("--url", help="send it here: a base URL or a whole endpoint")
    parser.add_argument("--model", help="ask this model instead")
    parser.add_argument(
        "--api",
        choices=list(WIRES),
        metavar="NAME",
        help="the body's format, if it is misjudged: %(choices)s",
    )
    parser.add_argument("--key-env", metavar="NAME", help="read the key from this variable")


def run(args: argparse.Namespace) -> int:
    replayed = os.environ.get(REPLAY_VARIABLE, "").strip()
    if replayed:
        raise CommandError(f"nothing is sent while SFA_REPLAY is set (to {replayed})")
    body, attributes = _load(args)
    if args.api:
        wire = WIRES[args.api]
    else:
        recorded_wire = WIRES.get(str(attributes.get("api")))
        wire = _wire_of(body, args.url, recorded_wire)
    went_to = word(attributes.get("url"))
    model = args.model or wire.model(unquote(urlsplit(went_to or "").path), body)
    destination = choose_destination(wire, args.url, went_to, model)
    recorded = mapping(attributes.get("requestHeaders"))
    headers = {name: str(recorded[name]) for name in wire.kept_headers if name in recorded}
    key = key_headers(wire, args.key_env)
    if destination.is_trusted:
        headers.update(key)
    elif key:
        note(f"Sending no key to {destination.url}; to allow it, name that address with --url.")
    if MASK in to_json(body):
        note(f"The request has {MASK} in it. If that is a masked secret, the model gets the mask.")
    url = destination.url
    if args.model:
        url, body = wire.with_model(url, body, args.model)
    return _print_answer(send(wire, url, body, headers), args.json)


def _wire_of(body: Json, url: str | None, recorded: WireFormat | None) -> WireFormat:
    """Choose the format by the URL's path, else by the record, else by the body's shape."""
    at_path = wires_at(urlsplit(url or "").path)
    for wire in at_path:
        if wire.is_request(body, is_from_sdk=False):
            return wire
    if at_path:
        return at_path[0]
    return recorded or guess_wire(body, url)


def _load(args: argparse.Namespace) -> tuple[Json, Json]:
    """Return the body, and the attributes of its recorded call if there is one."""
    source = args.request
    if source == "-":
        return _read(path=None), {}
    if source != "last" and os.path.isdir(source):
        source = os.path.join(source, "request.json")
    if source == "last" or not (os.path.exists(source) or os.sep in source or "." in source):
        call = find_call(local_finder(args), source).span
        return _checked(call.input, "the recorded request"), call.attributes
    body = _read(source)
    folder = os.path.basename(os.path.dirname(os.path.abspath(source)))
    with suppress(NotFoundError):
        if folder.startswith("req-"):  # as in a session's folder
            return body, find_call(local_finder(args), folder).span.attributes
    return body, {}


def _read(path: str | None) -> Json:
    """Read a request body from a file, or from stdin if there is no path."""
    name = path or "stdin"
    if path:
        with open(path, "rb") as file:
            content = file.read(LARGEST_BODY + 1)
    else:
        content = sys.stdin.buffer.read(LARGEST_BODY + 1)
    if len(content) > LARGEST_BODY:
        raise CommandError(f"{name} is larger than {LARGEST_BODY // MEGABYTE} MB")
    try:
        return _checked(json.loads(content), name)
    except ValueError as error:
        raise CommandError(f"{name} is not JSON: {error}") from None
    except RecursionError:
        raise CommandError(f"{name} is nested too deeply") from None


def _checked(body: Any, name: str) -> Json:
    """Return `body` if it is a request in some format that we know."""
    if isinstance(body, dict):
        for wire in WIRES.values():
            if any(key in body for key in wire.body_keys):
                return body
    message = f'{name} is not a request body with "messages" or "input"'
    if isinstance(body, str):
        message += f": {body[:80]}"
    raise CommandError(message)


def _print_answer(answer: ModelAnswer, as_json: bool) -> int:
    """Print the model's answer, masked. Raises `CommandError` if it is an error or is cut off."""
    body = clean(answer.body)
    if as_json:
        print_json(body)
    elif answer.stream or not answer.error:
        for message in answered_messages(body, status_code=None):
            print_message(message)
    if answer.error or not (answer.is_complete or answer.finish_reason):
        raise CommandError(mask(answer.error or "the answer is not a whole reply")[:2000])
    if not as_json:
        tokens = answer.tokens
        summary = f"Finished: {answer.finish_reason or 'no reason given'}"
        if tokens.output is not None:
            summary += f", {tokens.input} tokens in, {tokens.output} out"
        note(summary)
    return 0
