"""Moving over from Cyborg: the command reads a snapshot of its database, and the server plans and applies it."""
