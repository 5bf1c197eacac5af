"""Finding the recorded call that answers a request.

An exact match wins. Otherwise the calls of the request's shape are compared with it value by value,
by the rules of `_llm.volatile`.

A request is a row of pieces: its options, and then its turns. Its values are the volatile parts,
such as times and ids, and its shape is all the rest. A pool is a group of recorded calls.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any
from urllib.parse import unquote, urlsplit

from sfa_logging._base import settings
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.volatile.kinds import IDENTITIES, Kind, ToleratedChange, Value
from sfa_logging._llm.volatile.origins import Origin
from sfa_logging._llm.volatile.scanner import Scanner
from sfa_logging._masking.values import clean_name
from sfa_logging._replay.comparison import Match, RecordFacts
from sfa_logging._replay.conversations import Conversations
from sfa_logging._replay.mapping import ValueMap
from sfa_logging._replay.pieces import TOOL, Piece, PieceReader, RequestPieces
from sfa_logging._replay.pools import Agent, AmbiguousError, Asked, Pool, Recorded, Target
from sfa_logging._replay.refusals import RefusalExplainer
from sfa_logging._replay.servers import RecordedServers, has_ephemeral_port, server_of
from sfa_logging._replay.source import Call
from sfa_logging._run.fingerprints import can_be_compared

# If none of so many calls of a request's shape fits, the search ends, to keep refusals linear.
MOST_COMPARED_IN_VAIN = 100
# A value of these that some recorded calls have leads to those, as long as one of them is left.
_HINTING_KINDS = frozenset({Kind.DATE, Kind.TIME, Kind.WEEKDAY, Kind.CALL_ID})
_Pieces = tuple[Piece, ...]


class Matcher:
    """Finds the answers to requests among some recorded calls.

    `taken` names the calls that are used, and `values` maps recorded values to this run's. It
    changes neither: the caller does, so that all processes agree.
    """

    def __init__(
        self, calls: Iterable[Call], mode: str, scanner: Scanner, taken: set[str], values: ValueMap
    ) -> None:
        self._mode = mode
        self._values = values
        self._reader = PieceReader(scanner, values.unique_back)
        recorded = self._read_record(calls)
        self._all = Pool(recorded, taken)
        self._facts = RecordFacts(recorded, self._reader.recorded_values, scanner, values)
        self._servers = RecordedServers(recorded, values)
        self._explainer = RefusalExplainer(self._all, self._facts, is_exact=mode == "exact")
        # The pieces that earlier matches have settled, and those of the latest match.
        self._agreed: set[tuple[Piece, Piece]] = set()
        self._latest: tuple[_Pieces, _Pieces] = (), ()

    def _read_record(self, calls: Iterable[Call]) -> list[Recorded]:
        agents: dict[RecordedRun, Agent] = {}
        recorded = []
        for call, run in calls:
            if run not in agents:
                argv = [str(argument) for argument in run.process.get("argv") or ()]
                agents[run] = Agent(tuple(run.call_chain), tuple(argv[1:]))
            body = call.shared_input
            target = _target_of(call, body)
            server = ""
            if call.kind == "llm":
                server = server_of(target.api, str(call.attributes.get("url")))
            is_format_1 = "home" not in run.process
            request = self._reader.of_recorded(target.api, body, has_older_masks=is_format_1)
            fingerprint = _comparable_fingerprint(call)
            recorded.append(Recorded(call, run, target, agents[run], server, request, fingerprint))
        return sorted(recorded, key=lambda one: one.call.start_time)

    def find(self, asked: Asked) -> Match | None:
        """Return the answer to give, or None; or raise `NotRecordedError` with a plainer cause."""
        request = self._reader.of_new(asked.target.api, asked.body)
        arguments = [self._values.back.in_text(argument) for argument in asked.agent.arguments]
        agent = Agent(asked.agent.chain, tuple(arguments))
        try:
            match = self._find_on_any_server(asked, request, agent)
        except AmbiguousError:
            if self._mode != "order":
                raise
            match = None
        if match:
            self._agreed.update(self._open_pairs(match.recorded.pieces, request.pieces))
            self._latest = match.recorded.pieces, request.pieces
        elif self._mode == "order":
            recorded = self._conversations.next_for(asked, request.pieces, agent)
            match = self._match_by_order(recorded, asked, request)
        return match

    def has(self, asked: Asked) -> bool:
        """Tell whether any recorded call fits a request."""
        if not self._all.calls:
            return False
        try:
            return self.find(asked) is not None
        except AmbiguousError:
            return True

    def explain(self, asked: Asked, run_id: str) -> str:
        """Say why a request has no answer."""
        request = self._reader.of_new(asked.target.api, asked.body)
        return self._explainer.explain(asked, request, self._servers.candidates_for(asked), run_id)

    def _find_on_any_server(
        self, asked: Asked, request: RequestPieces, agent: Agent
    ) -> Match | None:
        """Search the calls of each recorded server that the request's server may stand for.

        Several may fit only if they are like one test server that was restarted on another port.
        """
        matches = []
        for server in self._servers.candidates_for(asked):
            match = self._find_exact(asked, request, agent, server)
            if match is None and self._mode != "exact":
                match = self._find_tolerant(asked, request, agent, server)
            if match:
                matches.append(match)
        if not matches:
            return None
        matches.sort(key=lambda one: one.recorded.call.start_time)
        for earlier, later in pairwise(one.recorded for one in matches):
            must_have_moved = has_ephemeral_port(earlier.server) and has_ephemeral_port(
                later.server
            )
            if not (must_have_moved and earlier.is_followed_by(later)):
                raise AmbiguousError(
                    f"it was put to both {earlier.server} and {later.server}, and nothing tells"
                    f" which of them {asked.server} stands for"
                )
        match = matches[0]
        old_server = match.recorded.server
        if old_server and old_server not in self._values.new_for:
            match.learn(old_server, asked.server)
        return match

    def _find_exact(
        self, asked: Asked, request: RequestPieces, agent: Agent, server: str
    ) -> Match | None:
        same = self._all.with_exact_key(asked.target, server, request.exact_key)
        if same is None:
            return None
        for candidates in same.with_fingerprint(asked.fingerprint):
            for pool in candidates.own_first(agent):
                recorded = pool.first()
                if recorded:
                    match = Match(recorded, asked, self._facts)
                    match.compare(self._open_pairs(recorded.pieces, request.pieces))  # to learn ids
                    return match
        return None

    def _find_tolerant(
        self, asked: Asked, request: RequestPieces, agent: Agent, server: str
    ) -> Match | None:
        alike = self._all.with_shape(asked.target, server, request.shape_key)
        if alike is None:
            return None
        for candidates in alike.with_fingerprint(asked.fingerprint):
            for pool in self._narrowed(candidates, asked, request.pieces).own_first(agent):
                match = self._best_in(pool, asked, request.pieces)
                if match:
                    return match
        return None

    def _best_in(self, pool: Pool, asked: Asked, pieces: _Pieces) -> Match | None:
        """Return the one call that fits with the fewest guesses, or the first of a series."""
        best: list[Match] = []
        rival = None  # a call that fits as well as the best, and is no repetition of it
        for count, recorded in enumerate(pool.waiting()):
            if count >= MOST_COMPARED_IN_VAIN and (rival or not best):
                break
            match = Match(recorded, asked, self._facts)
            if not match.compare(self._open_pairs(recorded.pieces, pieces)):
                continue
            if not match.guesses and pool.is_series:
                return match
            if not best or match.guesses < best[0].guesses:
                best = [match]
                rival = None
            elif match.guesses == best[0].guesses:
                if not best[-1].recorded.is_repeated_by(recorded):
                    rival = recorded
                best.append(match)
            if rival and not best[0].guesses:
                break  # No later call can fit better.
        if rival:
            raise AmbiguousError(_describe_ambiguity(best[0].recorded, rival))
        if not best:
            return None
        return best[0]

    def _narrowed(self, pool: Pool, asked: Asked, pieces: _Pieces) -> Pool:
        """Keep the calls that have the very values of this request, where some do."""
        if len(pool.calls) == 1:
            return pool
        for position, slot in pool.varying:
            value = pieces[position].values[slot]
            old_text = self._values.old_for.get(value.text, value.text)
            same = pool.with_value(position, slot, old_text)
            if same is None:
                continue
            first = pool.first()
            if _is_telling(value) or (value.kind in _HINTING_KINDS and same.first()):
                pool = same
            elif first:
                # Two timers may agree by chance. A number that no rule lets change does not.
                firsts_value = first.pieces[position].values[slot]
                if not Match(first, asked, self._facts).agrees(firsts_value, value):
                    pool = same
            if len(pool.calls) == 1:
                break
        return pool

    def _open_pairs(self, old: _Pieces, new: _Pieces) -> list[tuple[Piece, Piece]]:
        """Pair the pieces that no match has settled. Most requests go on from the latest one."""
        latest_old, latest_new = self._latest
        start = len(latest_old)
        if old[1:start] != latest_old[1:] or new[1:start] != latest_new[1:]:
            start = 0
        start = max(start, 1)  # The options may change in every request, so they come apart.
        pairs = [(old[0], new[0]), *zip(old[start:], new[start:], strict=True)]
        return [pair for pair in pairs if pair not in self._agreed]

    def _match_by_order(self, recorded: Recorded, asked: Asked, request: RequestPieces) -> Match:
        """Accept a call whatever its differences, and map those values that can be paired.

        The values of one kind are paired in order, if both pieces have equally many.
        """
        match = Match(recorded, asked, self._facts)
        for old_piece, new_piece in zip(recorded.pieces, request.pieces, strict=False):
            if (old_piece, new_piece) in self._agreed:
                continue
            for kind in {value.kind for value in old_piece.values}:
                old_values = _distinct_values(old_piece, kind)
                new_values = _distinct_values(new_piece, kind)
                if len(old_values) != len(new_values):
                    continue
                for old, new in zip(old_values, new_values, strict=True):
                    match.agrees(old, new)  # If they do, it remembers the pair.
        match.tolerated.append(ToleratedChange("anything, by --match order", "", ""))
        return match

    @cached_property
    def _conversations(self) -> Conversations:
        return Conversations(self._all, self._reader, self._values)


def _is_telling(value: Value) -> bool:
    """Tell whether a value singles out the recorded calls that have it, even used ones.

    An id names one thing, and what a model said comes back as it was.
    """
    if value.kind is Kind.CALL_ID:
        return False
    return value.kind in IDENTITIES or value.kind is Kind.USERS_OWN or value.origin is Origin.REPLY


def _distinct_values(piece: Piece, kind: Kind) -> list[Value]:
    by_text: dict[str, Value] = {}
    for value in piece.values:
        if value.kind is kind:
            by_text.setdefault(value.text, value)
    return list(by_text.values())


def _comparable_fingerprint(call: RecordedSpan) -> str:
    """Return the keyed hash of a call's masked values, or "" if we cannot compare it.

    A colleague's pack has fingerprints of another key, and an older record has none.
    """
    fingerprint = str(call.attributes.get("fingerprint", ""))
    if fingerprint and can_be_compared(fingerprint, settings.own_log()):
        return fingerprint
    return ""


def _target_of(call: RecordedSpan, body: Any) -> Target:
    if call.kind == "tool":
        return Target(TOOL, call.name)
    api = str(call.attributes.get("api"))
    name = call.name
    if api in WIRES and isinstance(body, dict):
        # Read anew, since an older release may have looked for the model's name elsewhere.
        path = unquote(urlsplit(str(call.attributes.get("url"))).path)
        model = WIRES[api].model(path, body)
        if model:
            name = clean_name(model)
    return Target(api, name, bool(call.attributes.get("stream")))


def _describe_ambiguity(one: Recorded, other: Recorded) -> str:
    example = ""
    for ours, theirs in zip(one.pieces, other.pieces, strict=True):
        for our, their in zip(ours.values, theirs.values, strict=True):
            if not example and our.text != their.text:
                example = f" ({our.text}, {their.text})"
    return (
        "several recorded requests fit this one, and nothing tells them apart: they differ"
        f" only in volatile values{example}. If they come one after another, use --match order"
    )
