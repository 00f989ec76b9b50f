# CMU-MOSI's published features, in its 31 test videos only: they were learned on the other videos' labels.
name: mosi-test-videos
seed: 0
data:
  table: mosi.parquet
  modalities: [visual, audio, text]
model: {name: ecmaf, width: 64}
training: {max_epochs: 40, patience: 5, batch_size: 32}
search:
  folds: 5
  max_folds: 300
  ensemble: 1
