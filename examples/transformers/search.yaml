# Needs transformers and accelerate. Set TEXTS_CSV to the absolute path of a CSV file with the columns text and label.
# TEXT_COLUMN and LABEL_COLUMN name other columns, such as Utterance and Sentiment in MELD's train_sent_emo.csv.
#   flocktune search examples/transformers/search.yaml
name: texts
objective:
  function: train.py:train
  metric: eval_accuracy
  mode: max
  max_steps: 4  # one evaluation in each epoch
  defaults: {learning_rate: 5e-5, weight_decay: 0, per_device_train_batch_size: 8}
space:
  learning_rate: {loguniform: [1e-5, 5e-4]}
  weight_decay: {uniform: [0, 0.3]}
  per_device_train_batch_size: {choice: [8, 16, 32]}
search: {max_evaluations: 20}
