"""The node agent: it makes the hardware match the ledger, and tells the ledger what is there."""
