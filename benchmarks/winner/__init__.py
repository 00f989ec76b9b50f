"""What a search hands back, against simple models and AutoGluon, on rows that none of them saw."""
