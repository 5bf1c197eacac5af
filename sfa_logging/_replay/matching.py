"""Finding the recorded call that answers a request, or the reason why there is none."""

from __future__ import annotations

import heapq
import operator
import re
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from sfa_logging._base.clock import now
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.differences import Difference, describe, differences, distance
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.messages import reply_messages
from sfa_logging._llm.moments import Clocks, doubt_about_date
from sfa_logging._llm.parts import ToolCall
from sfa_logging._llm.volatile import IDENTITIES, USERS_OWN, Scanner, Value, name_of
from sfa_logging._masking.values import clean, clean_name
from sfa_logging._replay.conversations import Conversations
from sfa_logging._replay.mapping import ValueMap
from sfa_logging._replay.pieces import Piece, Pieces, exact_key, shape_key
from sfa_logging._replay.pools import (
    TOOL,
    Agent,
    AmbiguousError,
    Asked,
    Pool,
    Recorded,
    Target,
    is_series,
    parts_of,
)
from sfa_logging._replay.source import Call

_SHORTEST_NAME = 8  # of a temporary folder, for it to be mapped without its path
_MOST_COMPARED = 20
_ABOUT_PROCESSES = re.compile(r"(?i)kill|pg?id|proc|signal|stop|terminate|wait|-p\b")
_Pieces = tuple[Piece, ...]


class Learnt(dict[str, tuple[str, bool]]):
    """For each old value, the new one, and whether that is the bare name of a folder."""

    def __init__(self) -> None:
        self.news: set[str] = set()

    def add(self, old: str, new: str) -> None:
        self[old] = new, False
        self.news.add(new)


class Match(NamedTuple):
    recorded: Recorded
    learnt: Learnt
    doubt: int = 0


class Matcher:
    """Changes neither `taken` nor `values`: the caller does, so that all processes agree."""

    def __init__(
        self, calls: Iterable[Call], mode: str, scanner: Scanner, taken: set[str], values: ValueMap
    ) -> None:
        self._mode, self._scanner, self._taken, self._values = mode, scanner, taken, values
        self._pieces = Pieces(scanner, values.names_back)
        self._agreed: set[tuple[Piece, Piece]] = set()
        self._latest: tuple[_Pieces, _Pieces] = (), ()
        agents: dict[RecordedRun, Agent] = {}
        recorded = []
        for call, run in calls:
            if run not in agents:
                arguments = tuple(map(str, run.process.get("argv") or ()))[1:]
                agents[run] = Agent(tuple(run.call_chain), arguments)
            target = _target(call, body := call.shared_input)
            is_older = "home" not in run.process  # as in every journal of format 1
            pieces = self._pieces.of_recorded(parts_of(target.api, body), has_older_masks=is_older)
            recorded.append(Recorded(call, run, target, agents[run], pieces))
        self._all = Pool(sorted(recorded, key=lambda one: one.call.start_time), taken)
        self._by_exact = self._all.split("exact", lambda one: [(one.target, exact_key(one.pieces))])

    def find(self, asked: Asked) -> Match | None:
        """Return the answer to give, or None; or raise `NotRecordedError` with a plainer cause."""
        pieces = self._pieces.of_new(parts_of(asked.target.api, asked.body))
        arguments = (self._values.back.in_text(argument) for argument in asked.agent.arguments)
        agent = Agent(asked.agent.chain, tuple(arguments))
        match = self._exact(asked, pieces, agent)
        try:
            if not match and self._mode != "exact":
                match = self._tolerant(asked, pieces, agent)
        except AmbiguousError:
            if self._mode != "order":
                raise
        if not match and self._mode == "order":
            recorded = self._conversations.next_for(asked, pieces, agent)
            match = Match(recorded, self._likely_pairs(recorded, asked, pieces))
        elif match:
            self._agreed.update(self._open_pairs(match.recorded.pieces, pieces))
            self._latest = match.recorded.pieces, pieces
        return match

    def _open_pairs(self, old: _Pieces, new: _Pieces) -> list[tuple[Piece, Piece]]:
        """Pair the pieces that no match has settled. Most requests go on from the latest one."""
        size = len(self._latest[0])
        start = size if (old[:size], new[:size]) == self._latest else 0
        pairs = zip(old[start:], new[start:], strict=True)
        return [pair for pair in pairs if pair not in self._agreed]

    def has(self, asked: Asked) -> bool:
        try:
            return bool(self._all.calls and self.find(asked))
        except AmbiguousError:
            return True

    def _exact(self, asked: Asked, pieces: tuple[Piece, ...], agent: Agent) -> Match | None:
        same = self._by_exact.get((asked.target, exact_key(pieces)))
        for pool in same.own_first(agent) if same else ():
            if recorded := pool.first():
                return self._compare(recorded, asked, pieces) or Match(recorded, Learnt())
        return None

    def _tolerant(self, asked: Asked, pieces: tuple[Piece, ...], agent: Agent) -> Match | None:
        by_shape = self._all.split("shape", lambda one: [(one.target, shape_key(one.pieces))])
        alike = by_shape.get((asked.target, shape_key(pieces)))
        for pool in self._narrowed(alike, pieces).own_first(agent) if alike else ():
            matches = []
            for recorded in pool.waiting():
                if match := self._compare(recorded, asked, pieces):
                    if not match.doubt and pool.is_series:
                        return match
                    matches.append(match)
            if matches:
                least = min(match.doubt for match in matches)
                best = [match for match in matches if match.doubt == least]
                if not is_series(match.recorded for match in best):
                    raise AmbiguousError(_ambiguity([match.recorded for match in best]))
                return best[0]
        return None

    def _narrowed(self, pool: Pool, pieces: tuple[Piece, ...]) -> Pool:
        """Keep the calls that have the very values of this request, where some do."""
        for position, slot in pool.varying:
            kind, text = pieces[position].values[slot]
            is_moment = kind in ("date", "time", "weekday")
            # Two timers may agree by chance, but what a model said comes back as it was.
            is_telling = kind in IDENTITIES or kind == USERS_OWN or pieces[position].is_reply
            if len(pool.calls) > 1 and (is_moment or is_telling):
                same = _by_value(pool, position, slot).get(self._values.old_for.get(text, text))
                pool = same if same and (is_telling or same.first()) else pool
        return pool

    def _compare(self, recorded: Recorded, asked: Asked, pieces: tuple[Piece, ...]) -> Match | None:
        """Compare with a call of the same shape."""
        clocks, doubt = _clocks(recorded, asked), 0
        learnt = Learnt()
        for old_piece, new_piece in self._open_pairs(recorded.pieces, pieces):
            for old, new in zip(old_piece.values, new_piece.values, strict=True):
                if not self._agrees(old, new, clocks, learnt):
                    return None
                if old != new and old.kind == "date":
                    doubt += doubt_about_date(old.text, new.text, clocks) or 0
        return Match(recorded, learnt, doubt)

    def _agrees(self, old: Value, new: Value, clocks: Clocks, learnt: Learnt) -> bool:
        """Tell whether one value can stand for the other, and if so add that to `learnt`."""
        known = learnt[old.text][0] if old.text in learnt else self._values.new_for.get(old.text)
        is_folder = old.kind == "path" and self._scanner.is_folder(old.text)
        is_identity = old.kind in IDENTITIES and not is_folder
        if new.text in (old.text, known):
            if is_identity and known is None:
                learnt.add(old.text, new.text)
            return True
        if not self._scanner.may_become(old, new, clocks):
            return False
        if old.kind == "pid" and re.split(r"\D", old.text)[-1] in self._pids_in_answers:
            return False
        if is_identity and (known or self._is_spoken_for(new.text, learnt)):
            return False
        if old.kind in IDENTITIES or old.kind == USERS_OWN:
            learnt.add(old.text, new.text)
        old_name, new_name = name_of(old.text), name_of(new.text)
        if old.kind == "path" and is_identity and len(old_name) >= _SHORTEST_NAME:
            learnt.setdefault(old_name, (new_name, True))
        return True

    @cached_property
    def _pids_in_answers(self) -> set[str]:
        """A bare number cannot be mapped, and an answer with the old one would kill a stranger."""
        said = (said for one in self._all.calls for said in reply_messages(one.call.shared_output))
        texts = (text for one in said for text in (one.content, *map(_call_text, one.tool_calls)))
        return {number for text in texts for number in _perhaps_pids(text)}

    def _is_spoken_for(self, new: str, learnt: Learnt) -> bool:
        """A value that the record has stands for itself, and a new one for just one old one."""
        is_known = new in self._pieces.recorded_values or new in self._values.old_for
        return is_known or new in learnt.news

    def _likely_pairs(self, recorded: Recorded, asked: Asked, pieces: tuple[Piece, ...]) -> Learnt:
        """Where the shapes differ, pair the values of a kind if a turn still has as many."""
        learnt = Learnt()
        clocks = _clocks(recorded, asked)
        for pair in zip(recorded.pieces, pieces, strict=False):
            for kind in () if pair in self._agreed else {value.kind for value in pair[0].values}:
                olds, news = (
                    dict.fromkeys(value for value in piece.values if value.kind == kind)
                    for piece in pair
                )
                for old, new in zip(olds, news, strict=True) if len(olds) == len(news) else ():
                    self._agrees(old, new, clocks, learnt)
        return learnt

    @cached_property
    def _conversations(self) -> Conversations:
        return Conversations(self._all, self._pieces, self._values)

    def explain(self, asked: Asked, run_id: str) -> str:
        """Say why a request has no answer."""
        api, pieces = asked.target.api, self._pieces.of_new(parts_of(asked.target.api, asked.body))

        def unlikeness(recorded: Recorded) -> tuple[int, bool]:
            shapes = ([piece.shape for piece in side] for side in (recorded.pieces, pieces))
            unequal = sum(map(operator.ne, *shapes)) + abs(len(pieces) - len(recorded.pieces))
            return unequal + (recorded.target != asked.target), recorded.name in self._taken

        same_api = (one for one in self._all.calls if one.target.api == api)
        near = heapq.nsmallest(_MOST_COMPARED, same_api, key=unlikeness)
        if not near:
            return f"{run_id} has no call to {'a tool' if api == TOOL else f'the {api} API'}"
        body = clean(asked.body)
        compared = [(list(self._differences(recorded, asked, body)), recorded) for recorded in near]
        found, nearest = min(compared, key=lambda pair: distance(pair[0]))
        is_used_up = all(one.name in self._taken for one in self._all.calls)
        if found and is_used_up and all(difference.is_appended for difference in found):
            return "the record ends before this request"
        if found:
            return (
                f"this request is not in {run_id}. The nearest,"
                f" {nearest.label}, differs in:\n{describe(found)}"
            )
        same = self._by_exact[nearest.target, exact_key(nearest.pieces)].calls
        times = "once" if len(same) == 1 else f"{len(same)} times"
        return f"this request was answered {times} in {run_id}, and no more"

    def _differences(self, recorded: Recorded, asked: Asked, body: Any) -> Iterator[Difference]:
        """Yield the differences that count, with the volatile values brought up to date."""
        clocks, old_body = _clocks(recorded, asked), clean(recorded.call.input)
        learnt = Learnt()
        if recorded.target.model != asked.target.model and "model" not in body:
            name = TOOL if asked.target.api == TOOL else "model"
            yield Difference(name, recorded.target.model, asked.target.model)
        if recorded.target.is_stream != asked.target.is_stream and "stream" not in body:
            yield Difference("stream", recorded.target.is_stream, asked.target.is_stream)
        for path, old, new in differences(old_body, body):
            are_texts = isinstance(old, str) and isinstance(new, str)
            if self._mode != "exact" and are_texts and path != "model":
                parts = self._scanner.split(old)
                for index, pair in enumerate(zip(parts, self._scanner.split(new), strict=False)):
                    match pair:
                        case Value() as was, Value() as is_now if was.kind == is_now.kind:
                            parts[index] = pair[self._agrees(was, is_now, clocks, learnt)]
                old = "".join(part if isinstance(part, str) else part.text for part in parts)
            if old != new or not are_texts:
                yield Difference(path, old, new)


def _target(call: RecordedSpan, body: Any) -> Target:
    if call.kind == "tool":
        return Target(TOOL, call.name)
    api, is_stream = str(call.attributes["api"]), bool(call.attributes.get("stream"))
    # Read anew, since an older release may have looked for the model's name elsewhere.
    path = unquote(urlsplit(str(call.attributes.get("url"))).path)
    model = WIRES[api].model(path, body) if api in WIRES and isinstance(body, dict) else None
    return Target(api, clean_name(model) if model else call.name, is_stream)


def _call_text(call: ToolCall) -> str:
    return f"{call.name} {call.arguments}"


def _perhaps_pids(text: str) -> Iterator[str]:
    """In a container they are as short as the numbers of lines, so then the words decide."""
    longest_other = 0 if _ABOUT_PROCESSES.search(text) else 3
    return (number for number in re.findall(r"\d+", text) if len(number) > longest_other)


def _by_value(pool: Pool, position: int, slot: int) -> dict[Any, Pool]:
    return pool.split((position, slot), lambda one: [one.pieces[position].values[slot].text])


def _clocks(recorded: Recorded, asked: Asked) -> Clocks:
    """Go by the clocks that the programs see, which a test may have faked."""
    was_ahead, is_ahead = recorded.run.process.get("clockAhead", 0), time.time() - now()
    old = recorded.run.start_time + was_ahead, recorded.call.start_time + was_ahead
    return Clocks(*old, asked.start_time + is_ahead, time.time())


def _ambiguity(calls: list[Recorded]) -> str:
    values = ([value.text for piece in call.pieces for value in piece.values] for call in calls)
    columns = (list(dict.fromkeys(texts)) for texts in zip(*values, strict=True))
    example = next((f" ({texts[0]}, {texts[1]})" for texts in columns if len(texts) > 1), "")
    return (
        f"{len(calls)} recorded requests fit this one, and nothing tells them apart: they differ"
        f" only in volatile values{example}. If they come one after another, use --match order"
    )
