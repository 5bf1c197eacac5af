import json

from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._llm.bodies import Bodies
from sfa_logging._llm.framing import parse_body

LONG = {"role": "system", "content": "Be brief. " * 2500}
KEYS = st.sampled_from(["messages", "input", "contents", "model", 'a"messages', ""])
VALUES = st.recursive(
    st.sampled_from([0, 1, True, None, "known", '"messages":[{', "é]}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)
MEMBERS = st.lists(st.tuples(KEYS, VALUES), max_size=2)
DAMAGE = st.sampled_from(["", "", "", ",", "]", "}", " ", "1"])


@given(MEMBERS, st.lists(st.tuples(st.lists(VALUES, max_size=2), MEMBERS, DAMAGE), max_size=4))
def test_a_body_that_goes_on_from_another_is_parsed_as_it_is_alone(before, requests):
    bodies, turns = Bodies(), [LONG]
    for added, after, damage in requests:
        turns += added
        members = (
            f"{json.dumps(key)}:{json.dumps(value)}" + damage * (value is turns)
            for key, value in (*before, ("messages", turns), *after)
        )
        text = "{" + ",".join(members) + "}"

        assert json.dumps(bodies.parse(text)) == json.dumps(parse_body(text))


def test_a_later_body_changes_no_earlier_one():
    bodies = Bodies()
    short = {"role": "user", "content": 1}
    requests = [
        {"model": "m", "messages": [LONG, *turns], "stream": len(turns)}
        for turns in ([], [short], [short, 1], [short, 12, short], [{**short, "content": True}], [])
    ]

    parsed = [bodies.parse(json.dumps(request)) for request in requests]

    assert json.dumps(parsed) == json.dumps(requests)
