"""The Compose stack without Docker, and a search that outlives its nodes."""
