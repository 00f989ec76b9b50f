# RAVDESS speech through wav2vec2, with published face scores. docs/extraction.md has the commands that make the table.
name: ravdess-wav2vec2
seed: 0
data:
  table: ravdess.parquet
  modalities: [visual, audio]
model: {name: ecmaf, width: 64}
training: {max_epochs: 100, patience: 10, batch_size: 32}
search:
  folds: 5
  max_folds: 100
  ensemble: 1
