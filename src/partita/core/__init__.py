"""Decisions, with no I/O, clock, randomness or async. Time and ids come in as arguments."""
