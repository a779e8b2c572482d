"""How likely each user is to pick each item up at all, learned from who rated what."""
