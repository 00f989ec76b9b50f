"""Runs a user's function or command on a worker, in a process of its own."""
