"""Pools, and moving devices between them."""
