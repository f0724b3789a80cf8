"""Running a trace through the allocator with no server, beside simpler policies. See docs/replay.md."""
