from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._base.cache import PrefixCache


@given(st.lists(st.text("ab", max_size=12), max_size=8), st.text("ab", max_size=12))
def test_the_longest_shared_start_is_found(earlier, text):
    cache = PrefixCache(budget=100)
    for each in earlier:
        cache.keep(each, each.upper())

    shared, value = cache.find(text)

    starts = [text[:length] for length in range(1, len(text) + 1)]
    assert shared == sum(any(each.startswith(start) for each in earlier) for start in starts)
    assert (value or "")[:shared] == text[:shared].upper()


def test_conversations_that_take_turns_do_not_push_each_other_out():
    cache = PrefixCache(budget=100)
    conversations = [["system", name, "reply"] for name in "abc"]
    found = []
    for turn in range(30):
        for messages in conversations:
            messages.append(turn)
            found.append(len(messages) - cache.find(messages)[0])
            cache.keep(list(messages), None, size=len(messages))

    assert found[3:] == [1] * 87


def test_what_is_over_the_budget_is_forgotten_oldest_first():
    cache = PrefixCache(budget=100)
    for name, size in [("old", 60), ("new", 60), ("huge", 101)]:
        cache.keep(name, name, size)

    assert [cache.find(name)[1] for name in ("old", "new", "huge")] == [None, "new", None]
