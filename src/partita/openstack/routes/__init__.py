"""What OpenStack's side adds to Partita's own API."""
