"""What Partita's users run today, each started on loopback with the same fleet and the same claims."""
