# As office.yaml, with the encoder trained too. It needs a GPU to finish in reasonable time.
seed: 0
data:
  source: office31/amazon
  target: office31/webcam
model:
  encoder: resnet50.a1_in1k
  freeze: false
  augment: photo
trainer:
  max_steps: 2500
