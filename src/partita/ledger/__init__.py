"""The only writer: it decides commands in memory, commits them in groups, and only then answers."""
