"""Simulated hardware behind the driver interface."""
