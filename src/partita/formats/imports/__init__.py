"""Other systems' lists of devices as fleets."""
