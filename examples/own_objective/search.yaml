name: digits
objective: {function: "train.py:score", metric: accuracy, mode: max}
space:
  weights: {simplex: [ridge, bayes, neighbours]}
  alpha: {loguniform: [1e-2, 1e4]}
  neighbours: {integer: [1, 15]}
search: {folds: 5, max_evaluations: 40}
