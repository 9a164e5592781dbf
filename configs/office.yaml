# Office-31, amazon → webcam, on a frozen ResNet-50. For your own images, use images.yaml.
seed: 0
data:
  source: office31/amazon
  target: office31/webcam
model:
  encoder: resnet50.a1_in1k
