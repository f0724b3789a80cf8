"""Where a claim goes, or why it goes nowhere. Nothing here changes the fleet."""
