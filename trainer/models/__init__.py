"""The networks, one module each, written for a stack of members."""
