# Table 2 of "Audio-Visual Learning for Multimodal Emotion Recognition", on the table of audio-visual.yaml:
#   flocktune compare conformer-depths.yaml
name: conformer-depths
data:
  table: crema-d.parquet
  modalities: [visual, audio, pose]
  parts: [0.7, 0.15, 0.15]
model: {name: conformer} # its preset holds the paper's sizes, optimizer and stopping rule
search: {folds: 1}
experiment:
  repeats: 5
  search: false # the paper tunes nothing
  models:
    - {name: 1 per modality + 1 shared, model: {depth: 1, shared_depth: 1}}
    - {name: 1 per modality + 2 shared, model: {depth: 1, shared_depth: 2}}
    - {name: 1 per modality + 3 shared, model: {depth: 1, shared_depth: 3}}
    - {name: 1 per modality + 4 shared, model: {depth: 1, shared_depth: 4}}
    - {name: 2 per modality + 1 shared, model: {depth: 2, shared_depth: 1}}
