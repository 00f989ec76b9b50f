"""One score, or one pair of scores, for each setting: XGBoost's conditional space, and the BBOB functions."""
