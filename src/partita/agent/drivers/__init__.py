"""What the agent needs from each family of hardware."""
