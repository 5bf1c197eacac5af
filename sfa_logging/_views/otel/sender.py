"""Sending spans in batches through the official OTLP/HTTP exporter, and saying why it failed."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import requests
from google.protobuf.json_format import Parse, ParseError  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable
from sfa_logging._base.text import as_text, brief
from sfa_logging._llm.framing import parse_body
from sfa_logging._llm.json_values import error_in, mapping
from sfa_logging._masking.text import mask

SPANS_IN_A_BATCH = 512
CHARACTERS_IN_A_BATCH = 1_000_000
_LONGEST_EXPLANATION = 500
_ADVICE = {
    401: "; OTEL_EXPORTER_OTLP_HEADERS carries the key",
    403: "; OTEL_EXPORTER_OTLP_HEADERS carries the key",
    404: "; check OTEL_EXPORTER_OTLP_ENDPOINT, to which /v1/traces is added",
    413: "; OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT makes spans smaller",
}


class OtlpSender:
    """Waits for each batch, where the SDK's batch processor would drop what it cannot queue."""

    def __init__(self) -> None:
        _check_variables()
        self.accepted = 0
        self._session = _DiagnosingSession()
        self._exporter = OTLPSpanExporter(session=self._session)

    def send(self, spans: Iterable[ReadableSpan]) -> Iterator[int]:
        """Yield the total after each batch. Raises `CommandError` if one is not accepted whole."""
        batch: list[ReadableSpan] = []
        size = 0
        # One line of ours replaces the exporter's account of each attempt.
        logging.getLogger(OTLPSpanExporter.__module__).disabled = True
        try:
            for span in spans:
                batch.append(span)
                size += _characters(span)
                if len(batch) == SPANS_IN_A_BATCH or size >= CHARACTERS_IN_A_BATCH:
                    yield self._send_batch(batch)
                    batch = []
                    size = 0
            if batch:
                yield self._send_batch(batch)
        finally:
            self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _send_batch(self, batch: list[ReadableSpan]) -> int:
        self._session.problem = None
        try:
            is_sent = self._exporter.export(batch) is SpanExportResult.SUCCESS
        except requests.RequestException:  # Older exporters let it through.
            is_sent = False
        if self._session.problem or not is_sent:
            message = mask(self._session.problem or "the exporter could not make a request")
            if self.accepted:
                message += f" ({self.accepted:,} spans were accepted earlier)"
            raise CommandError(message)
        self.accepted += len(batch)
        return self.accepted


class _DiagnosingSession(requests.Session):
    """Notes why a request failed.

    The exporter tells only whether a batch went, and takes a partial refusal for a success.
    """

    problem: str | None = None

    def request(self, method: str, url: Any, *args: Any, **kwargs: Any) -> requests.Response:
        place = str(url).partition("?")[0]
        try:
            response = super().request(method, url, *args, **kwargs)
        except (OSError, ValueError) as error:
            self.problem = f"cannot reach {place}: {_first_cause(error)}"
            raise
        refusal = _refusal(response)
        self.problem = None
        if refusal:
            self.problem = f"{place} {refusal}"
        return response


def _refusal(response: requests.Response) -> str | None:
    """Return why the endpoint did not take all the spans, if it did not."""
    status = response.status_code
    if status >= 300:
        refusal = f"refused the spans: {status} {response.reason}"
        explanation = brief(_explanation(response), _LONGEST_EXPLANATION)
        if explanation:
            refusal += f" ({printable(explanation)})"
        return refusal + _ADVICE.get(status, "")
    if "html" in response.headers.get("Content-Type", ""):
        return "answered with a web page, so it is no OTLP/HTTP endpoint"
    answer = ExportTraceServiceResponse()
    with suppress(DecodeError, ParseError, ValueError):  # Any other 2xx body counts as success.
        if "json" in response.headers.get("Content-Type", ""):
            Parse(response.content, answer, ignore_unknown_fields=True)
        else:
            answer.ParseFromString(response.content)
    partial = answer.partial_success
    if partial.rejected_spans:
        return f"rejected {partial.rejected_spans:,} of the spans: {partial.error_message[:500]}"
    return None


def _explanation(response: requests.Response) -> str:
    """Return the reason in an error's body: OTLP's `Status` message, JSON or plain text."""
    content_type = response.headers.get("Content-Type", "")
    if "protobuf" in content_type:
        with suppress(DecodeError):
            return mask(Status.FromString(response.content).message)
        return ""
    if "html" in content_type:
        return ""
    body = parse_body(response.content.decode("utf-8", "replace"))
    return mask(as_text(error_in(body) or mapping(body).get("message") or body))


def _first_cause(error: BaseException) -> str:
    """Return the message of the innermost exception, such as ``Connection refused``."""
    cause = error.__cause__ or error.__context__
    if cause:
        return _first_cause(cause)
    return getattr(error, "strerror", None) or str(error)


def _characters(span: ReadableSpan) -> int:
    """Return roughly how large a span is."""
    values = list((span.attributes or {}).values())
    for event in span.events:
        values += (event.attributes or {}).values()
    return sum(len(value) for value in values if isinstance(value, str))


def _check_variables() -> None:
    """Raise `CommandError` if the `OTEL_*` variables ask for what we cannot do."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        raise CommandError("OTEL_SDK_DISABLED is true, so nothing is sent")
    for name in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        protocol = os.environ.get(name, "").strip().lower()
        if protocol == "http/protobuf":
            return
        if protocol:
            raise CommandError(f"{name} is {protocol}, but export speaks only http/protobuf")
