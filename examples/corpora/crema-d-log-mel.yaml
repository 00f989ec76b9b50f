# All of CREMA-D as small spectrograms, each pooled to the mean and deviation of its bands.
name: crema-d-log-mel
seed: 0
data:
  table: crema-d-log-mel.parquet
  modalities: [audio]
model: {name: ecmaf, width: 64}
training: {max_epochs: 30, patience: 5, batch_size: 128}
search:
  folds: 5
  max_folds: 300
  ensemble: 1
