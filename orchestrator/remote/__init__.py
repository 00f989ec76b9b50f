"""Work on a cluster: submitting it, watching it, and checking the nodes."""
