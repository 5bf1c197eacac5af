from tests.support.llm_calls import server  # noqa: F401
