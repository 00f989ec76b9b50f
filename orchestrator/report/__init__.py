"""The report: one HTML page that says what a search found."""
