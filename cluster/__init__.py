"""Starting or joining Ray, and sizing workers."""
