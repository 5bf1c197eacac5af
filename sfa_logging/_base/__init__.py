"""Settings, files, locks, time, warnings, patches, and the home of process-wide state."""

TRACE = 5  # the level below DEBUG
YES = ("1", "true", "yes", "on")
WRAPPER_PREFIX = "sfa-log:"  # marks `sfa-log run` in a call chain that other SDKs read
WRAPPED_KEY = "isWrappedProgram"  # in the `meta` of the very program that `sfa-log run` runs
