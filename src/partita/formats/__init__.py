"""Readers for the files that people write, and the built-in models."""
