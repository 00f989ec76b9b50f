name: digits-pytorch
objective:
  function: train.py:train
  metric: accuracy
  max_steps: 27
  defaults: {width: 32, lr: 1e-3, weight_decay: 1e-2}
space:
  width: {integer: [16, 512], log: true}
  lr: {loguniform: [1e-4, 1e-1]}
  weight_decay: {loguniform: [1e-4, 1]}
search: {max_evaluations: 40}
