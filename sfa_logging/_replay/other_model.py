"""Whether `--model` can stand in for a recorded run's model. It changes the name and no more."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from sfa_logging._base.errors import NotFoundError
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.opaque import OPAQUE_API
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.source import ReplaySource

MODEL_KEY = "replayModel"  # in the `meta` of a run whose model was replaced
# The start of each provider's model names. The keys are values of `WireFormat.provider`.
_MODEL_NAMES = {"openai": r"gpt-|chatgpt-|o\d", "anthropic": r"claude-", "google": r"gemini-"}
# These hosts serve only their provider's own models. A gateway may serve any.
_OWNERS_OF_HOSTS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "google",
}
_RULE = "--model stays within one wire format"


def check_model(source: ReplaySource, model: str) -> str | None:
    """Raise `NotFoundError` if a model cannot take the run's requests. Return a doubt, if any."""
    calls = [call for call, _ in source.captured() if _has_replaceable_model(call)]
    providers = sorted({str(call.attributes.get("provider")) for call in calls})
    if len(providers) > 1:
        formats = " and ".join(providers)
        raise NotFoundError(f"{_RULE}, and {source.top.run_id} used those of {formats}")
    owner = _provider_of(model)
    for call in calls:
        if owner in (None, _provider_of(call.name)):
            continue
        host = urlsplit(str(call.attributes.get("url"))).hostname or ""
        if host in _OWNERS_OF_HOSTS and owner != _OWNERS_OF_HOSTS[host]:
            raise NotFoundError(
                f"{_RULE}: {source.top.run_id} sent its requests to {host}, and {model} is a"
                f" model of {owner}. Change the agent's client, or its base URL to a gateway"
            )
        if owner != providers[0]:
            return (
                f"{_RULE}: {model} will be asked in the format of {providers[0]}, so {host} must"
                " be a gateway that translates it"
            )
    return None


def model_to_ask(source: ReplaySource, config: ReplayConfig) -> str | None:
    """Return the model that replaces the program's own in a replay, if one does.

    A run that was made with `--model` has that model in its requests, so its replays need it too.
    A trial does not, since it is to test the model that today's program asks for.
    """
    if config.model:
        return config.model
    recorded = source.top.meta.get(MODEL_KEY)
    if config.trial or not isinstance(recorded, str):
        return None
    return recorded


def _has_replaceable_model(call: RecordedSpan) -> bool:
    wire = WIRES.get(str(call.attributes["api"]))
    return wire is not None and wire.operation not in ("embeddings", OPAQUE_API)


def _provider_of(model: str) -> str | None:
    for provider, start in _MODEL_NAMES.items():
        if re.match(start, model):
            return provider
    return None
