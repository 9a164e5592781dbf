# As office.yaml, with the encoder trained too. It needs a GPU to finish in reasonable time.
seed: 0
data:
  source: office31/amazon
  target: office31/webcam
  batch_size: 32
  num_workers: 4
model:
  encoder: resnet50.a1_in1k
  freeze: false
  augment: crop
trainer:
  max_steps: 2500
