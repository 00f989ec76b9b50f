# Needs lightning. The best model is then Classifier.load_from_checkpoint("RUN_FOLDER/winner/job.ckpt").
#   flocktune search examples/lightning/search.yaml
name: digits-lightning
objective:
  function: train.py:train
  metric: val_accuracy
  mode: max
  max_steps: 10  # the Trainer's max_epochs
  defaults: {lr: 1e-3, units: 64, dropout: 0.1}
space:
  lr: {loguniform: [1e-4, 1e-1]}
  units: {integer: [16, 512], log: true}
  dropout: {uniform: [0, 0.5]}
search: {max_evaluations: 30}
