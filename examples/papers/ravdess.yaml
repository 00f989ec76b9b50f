# The first paper's tables, small enough for a CPU:
#   flocktune ablate ravdess.yaml --set data.table=PATH/features.parquet
#   flocktune compare ravdess.yaml --set data.table=PATH/features.parquet
name: ravdess
data:
  table: features.parquet
  modalities: [visual, audio, text]
model: {name: ecmaf, width: 16, heads: 2}
training: {learning_rate: 3e-3, batch_size: 64, max_epochs: 30, patience: 4}
space:
  weights: {simplex: [visual, audio, text]}
  learning_rate: {loguniform: [1e-3, 3e-2]}
  dropout: {uniform: [0.0, 0.6]}
search: {folds: 5, max_folds: 25, finalists: 1, ensemble: 1}
experiment:
  repeats: 3
  models: [ecmaf, tfn, lmf, cross-modal-transformer, cnn]
