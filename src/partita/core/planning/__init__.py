"""Plans over a node's capacity: cutting offers, and taking them."""
