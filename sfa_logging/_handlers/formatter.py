"""JSON for any handler, on python-json-logger."""

from __future__ import annotations

from typing import Any

from sfa_logging._json_format import MaskingJsonFormatter
from sfa_logging._program import current_state
from sfa_logging._run.spans import request_context


class SFAJsonFormatter(MaskingJsonFormatter):
    """Formats a record as one line of compact, strict JSON with its secrets masked.

    The end of a run becomes its line in the execution log. Any other record gets ``timestamp``,
    ``level``, ``message`` and a ``context`` with the run's ids and the caller's ``extra``.

    It takes the options of python-json-logger's `JsonFormatter`. The execution handler refuses,
    with a warning that names them, those that would break its line.

    There, ``static_fields``, ``fmt`` and ``defaults`` add keys after ours; ``json_default`` and
    ``json_encoder`` convert your own types; ``json_serializer`` and ``json_ensure_ascii`` spell the
    JSON. ``json_indent``, ``prefix``, and renaming or replacing one of the line's keys are refused.

    Example::

        handler = logging.FileHandler("app.jsonl")
        handler.setFormatter(sfa_logging.SFAJsonFormatter(static_fields={"service": "importer"}))
    """

    def context(self) -> dict[str, Any]:
        """Return the ids that each message's ``context`` starts with. Override it to add more.

        Example::

            class TenantFormatter(sfa_logging.SFAJsonFormatter):
                def context(self):
                    return {**super().context(), "tenant": current_tenant()}
        """
        state = current_state()
        ids = {"runId": state.run_id, "sessionId": state.lineage.session_id}
        return {**ids, **request_context(state)}
