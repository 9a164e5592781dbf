seed: 0
data:
  task: classification
  holdout: 0.25
  batch_size: 12
  target_batch_size: null
  num_workers: 0
  source: images_source.npz
  target: images_target.npz
  labelled_target: null
  label: null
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
  encoder: cnn
  freeze: null
  image_size: 8
  source_only: false
  lam: auto
  guard: true
  regions: learned
  num_regions: 64
  cell: mean
  literal: false
  target_term: true
  head: qp
  backend: native
  C: 1.0
  detach: false
  lr: 0.001
  pretrained_lr: 3.0e-05
  augment: affine
bound:
  lam: 0.1
  delta: 0.05
  max_loss: null
checkpoint_every: 500
trainer:
  max_steps: 10
  enable_progress_bar: false
