# `make demo` writes this table. It is synthetic: its scores say nothing about real emotions.
name: demo-synthetic
data:
  table: ../build/synthetic.parquet
model: {name: ecmaf, width: 64}
search:
  max_evaluations: 100
