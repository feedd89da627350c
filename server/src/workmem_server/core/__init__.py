"""The rules. Nothing here does I/O, reads a clock or awaits: it takes state and a time, and gives a result."""
