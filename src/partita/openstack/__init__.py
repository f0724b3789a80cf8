"""Partita as OpenStack's accelerator service."""
