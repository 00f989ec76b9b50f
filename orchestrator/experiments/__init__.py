"""The papers' experiments: tables whose rows are searches, and a winner's scores on other data."""
