"""Partita hands out parts of accelerators. The public Python surface is `partita.client`."""
