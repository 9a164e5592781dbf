seed: 0
data:
  task: regression
  holdout: 0.25
  batch_size: null
  target_batch_size: null
  num_workers: 0
  source: rents_source.csv
  target: rents_target.csv
  labelled_target: null
  label: rent
  id: null
  text: null
  drop: null
  categorical: null
  separator: null
  decimal: null
  encoding: null
  header: null
  missing: null
model:
  encoder: table
  freeze: null
  image_size: null
  source_only: false
  lam: auto
  guard: true
  regions: learned
  num_regions: 64
  cell: mean
  literal: false
  target_term: true
  head: linear
  backend: native
  C: 1.0
  detach: false
  lr: 0.001
  pretrained_lr: 3.0e-05
  augment: null
bound:
  lam: 0.1
  delta: 0.05
  max_loss: null
checkpoint_every: 500
trainer:
  enable_progress_bar: false
