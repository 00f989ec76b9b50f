# What `flocktune init` chooses for RAVDESS:
#   flocktune search examples/ravdess.yaml --set data.table=PATH/features.parquet
name: ravdess
seed: 0
data:
  table: features.parquet
  modalities: [visual, audio, text]
  label: label
  group: speaker
model: {name: mlp, width: 128}
training: {max_epochs: 30, batch_size: 64}
space:
  weights: {simplex: [visual, audio, text]}
  learning_rate: {loguniform: [0.001, 0.032]}
  dropout: {uniform: [0.0, 0.4]}
  weight_decay: {loguniform: [0.005, 1.0]}
  input_noise: {loguniform: [0.03, 1.0]}
  mixup: {loguniform: [0.05, 1.0]}
  label_smoothing: {uniform: [0.0, 0.15]}
  modality_dropout: {uniform: [0.0, 0.25]}
search:
  folds: 5
  max_evaluations: 60
