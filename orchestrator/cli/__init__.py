"""The `flocktune` command."""
