# `make demo` writes this table: three views of real handwritten digits. Its scores say nothing about emotions.
name: demo-digits
data:
  table: ../build/digits.parquet
model: {name: mlp}
search:
  max_evaluations: 60
