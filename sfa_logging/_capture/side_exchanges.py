"""Which requests beside LLM calls are kept, and recording those that run no model.

A side request is one of the latter, such as a token count or a request to a host that the setting
``captureHosts`` names. An opaque call may run a model, but is in no format that we read.
"""

from __future__ import annotations

from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary, ProcessWide
from sfa_logging._capture.exchange import Exchange, ReceivedResponse, playback_attributes
from sfa_logging._capture.state import CaptureState
from sfa_logging._llm import hosts
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.opaque import OPAQUE_API, SideRequest, opaque_call, side_request
from sfa_logging._llm.request import HttpRequest, LlmRequest
from sfa_logging._masking.values import clean, clean_name
from sfa_logging._recording.events import describe_failure
from sfa_logging._recording.recorder import Recorder
from sfa_logging._replay.playback import Playback
from sfa_logging._run.fingerprints import fingerprint_of_request


class WatchedHosts(ProcessWide):
    """The hosts whose every request is recorded: the models', and those of ``captureHosts``."""

    def __init__(self) -> None:
        self._base_urls: set[str] = set()  # of the models' APIs that this process has used

    def note_answer(self, call: LlmRequest) -> None:
        """Remember the base URL that has answered a call, so that all requests to it are kept."""
        if call.wire.api != OPAQUE_API:
            self._base_urls.add(hosts.base_url_of(call))

    def describe(self, request: HttpRequest) -> LlmRequest | SideRequest | None:
        """Describe a request that no wire format reads, if it is to be kept.

        If a provider's SDK sent it, its base URL is remembered as that of a model's API.
        """
        if hosts.asks_for_credentials(request):
            return None
        base_url = hosts.up_to_version(request.url)
        if base_url and hosts.is_sent_by_an_sdk(request):
            # Gemini's SDK sends the second step of an upload without its own User-Agent.
            self._base_urls.add(base_url)
        if self.is_for_a_model(request):
            if hosts.may_run_a_model(request):
                return opaque_call(request)
            return side_request(request, capture_host=None)
        entry = self.entry_for(request)
        if entry:
            return side_request(request, capture_host=entry)
        return None

    def entry_for(self, request: HttpRequest) -> str | None:
        """Return the entry of ``captureHosts`` that names a request."""
        return hosts.entry_naming(request.url, CaptureState.get().capture_hosts)

    def is_for_a_model(self, request: HttpRequest) -> bool:
        """Tell whether a request goes to a model's API, whatever its endpoint."""
        if hosts.is_sent_by_an_sdk(request) or hosts.is_provider(request.url):
            return True
        base_urls = [*self._base_urls, *hosts.base_urls_in_variables()]
        if any(hosts.is_under(request.url, base_url) for base_url in base_urls):
            return True
        # Only a base-URL variable leads to our proxy, but it may be that of a named host.
        return request.is_proxied and not self.entry_for(request)


class SideExchange(Exchange):
    """Records a side request as the events ``exchange.start`` and ``exchange.end``."""

    def __init__(self, request: SideRequest, recorder: Recorder, playback: Playback | None) -> None:
        self._run_recorder = recorder
        self._id = recorder.new_span_id()
        attributes = {"url": request.url, "api": request.api, **playback_attributes(playback)}
        if request.capture_host:
            attributes["captureHost"] = request.capture_host
        if recorder.run.has_content:
            with ErrorBoundary("note which secrets a request had"):
                fingerprint = fingerprint_of_request(request, settings.own_log())
                if fingerprint:
                    attributes["fingerprint"] = fingerprint
        fields = {
            "span": self._id,
            "name": clean_name(request.name),
            "attributes": clean(attributes),
        }
        recorder.note("exchange.start", fields, input=request.body)
        super().__init__(WIRES[OPAQUE_API], is_stream=False, recorder=recorder)

    def _finish(self, response: ReceivedResponse) -> None:
        outcome = response.outcome()
        fields: dict[str, Any] = {
            "span": self._id,
            "time": response.end_time,
            "status": outcome.status,
            "attributes": {"statusCode": response.status_code},
        }
        if outcome.cause is not None:
            fields["error"] = describe_failure(outcome.cause, with_traceback=False)
        self._run_recorder.note("exchange.end", fields, **response.payloads())
