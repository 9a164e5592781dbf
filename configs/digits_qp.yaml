# As digits.yaml, with the λ-shift SVM solved exactly on each batch. Gradients flow through its solution.
seed: 0
data:
  source: usps
  target: mnist
  batch_size: 64
model:
  row_loss: cross_entropy
  encoder: cnn
  image_size: 16
  augment: affine
  head: qp
  backend: native
trainer:
  max_steps: 600
