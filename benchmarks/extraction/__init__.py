"""Speed and memory of feature extraction, and searches on the tables that it makes."""
