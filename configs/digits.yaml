# A small CNN from scratch, USPS → MNIST. For the other way: --data.source mnist --data.target usps
seed: 0
data:
  source: usps
  target: mnist
model:
  encoder: cnn
  image_size: 16
  augment: affine
trainer:
  max_steps: 2000
