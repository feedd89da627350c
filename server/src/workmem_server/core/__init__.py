"""The rules. No I/O, no clock and no await: they take state and a time, and give a result."""
