"""Recording what libraries do, with no change to the program. Loaded only while recording.

`install` patches each HTTP client and framework as the program imports it. A client's adapter gives
every request to `interception.intercept`, and the bytes of the answer to an `exchange.Exchange`.
"""
