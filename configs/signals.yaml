# Two .npz files of sensor windows. X is (rows, channels, length) or (rows, length), and the source has y too.
#   --data.source a.npz --data.target b.npz
# To train a 1-D CNN in place of the fixed features, add --model.encoder cnn.
seed: 0
data:
  signals: true
model:
  encoder: signals
