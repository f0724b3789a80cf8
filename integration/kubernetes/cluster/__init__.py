"""A real Kubernetes on loopback, and Partita beside it."""
