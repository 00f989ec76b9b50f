# flocktune search examples/ravdess.yaml --set data.table=PATH/features.parquet
name: ravdess
seed: 0
data:
  table: features.parquet
  modalities: [visual, audio, text]
  label: label
  group: speaker
model: {name: ecmaf, width: 64}
training: {max_epochs: 100, patience: 10, batch_size: 32}
space:
  weights: {simplex: [visual, audio, text]}
  learning_rate: {loguniform: [1e-5, 1e-2]}
  dropout: {uniform: [0.0, 0.6]}
search:
  folds: 5
  max_evaluations: 300
