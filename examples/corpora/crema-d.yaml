# The last of the three commands in docs/crema-d.md. The table's path starts at this file.
name: crema-d
seed: 0
data:
  table: ../../runs/crema-d/features.parquet
  modalities: [visual, audio]
model: {name: ecmaf, width: 64}
search:
  folds: 5
  max_evaluations: 100
