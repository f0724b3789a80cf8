"""What the benchmarks share. The server is a black box to all of it: a real process on loopback."""
