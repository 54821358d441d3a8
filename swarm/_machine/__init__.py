"""The state machine of a run. It has no I/O, no clock and no async: it says what to store and what to start."""
