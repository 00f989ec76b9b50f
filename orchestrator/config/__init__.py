"""The config file: its schema, how it is read, and what a resume may change."""
