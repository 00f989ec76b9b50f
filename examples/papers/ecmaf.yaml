# ECMAF (Dhruva and Sunitha, 2026) with the paper's settings, on CMU-MOSEI or IEMOCAP:
#   flocktune prepare mosei ROOT --labels six --out clips.csv
#   flocktune prepare iemocap ROOT --labels iemocap6 --out clips.csv     (it has too little disgust for the paper's six)
#   flocktune extract clips.csv --preset ecmaf --set frames=all --out features.parquet
#   flocktune compare ecmaf.yaml     Tables 3 and 4
#   flocktune ablate ecmaf.yaml      Table 5
# The paper's swarm makes 15,000 trainings a row. With --set search.strategy=guided, far fewer evaluations will do.
name: ecmaf
data:
  table: features.parquet
  modalities: [visual, audio, text]
  parts: [0.7, 0.1, 0.2]
model: {name: ecmaf, width: 512, heads: 8, dropout: 0.3, audio_encoder: cnn-bilstm, filters: 128, lstm_units: 256}
training: {optimizer: adamw, learning_rate: 1e-4, weight_decay: 0.0, batch_size: 32, max_epochs: 100, patience: 10}
space: # the paper names these but gives no ranges
  weights: {simplex: [visual, audio, text]}
  learning_rate: {loguniform: [1e-5, 1e-2]}
  dropout: {uniform: [0.0, 0.6]}
search:
  strategy: classic
  particles: 30
  max_evaluations: 3000 # 100 iterations
  inertia: 0.7
  cognitive: 1.5
  social: 1.5
  folds: 5
  ensemble: 1
experiment:
  models:
    - ecmaf
    - cnn
    - cnn-bilstm
    - bert
    # The paper gives no sizes for these three, and at a width of 512 TFN's outer product has 135 million values.
    - {name: tfn, model: {name: tfn, width: 128}}
    - {name: lmf, model: {name: lmf, width: 128}}
    - {name: mult, model: {name: mult, width: 30, heads: 5}}
    - cross-modal-transformer
