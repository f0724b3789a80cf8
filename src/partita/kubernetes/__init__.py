"""Serving Kubernetes: a DRA driver over the ledger."""
