"""The run folder, its journal, and what can be read from them."""
