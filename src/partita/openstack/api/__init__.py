"""Cyborg's v2 API, over the ledger."""
