"""A whole search, from a config to a winner."""
