"""Real Keystone, Placement, Glance, Nova and Cyborg on loopback, and Partita on simulated hardware beside them."""
