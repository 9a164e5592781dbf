# Sound, vibration, motion and other signals: two folders or tables of WAV or FLAC files, or two .npz files.
# There X is (rows, channels, length) or (rows, length), and the source has y too.
#   --data.source a.npz --data.target b.npz
# For speech, try --model.encoder wav2vec2 or whisper. To train a 1-D CNN on arrays, add --model.encoder cnn.
seed: 0
data:
  signals: true
model:
  encoder: signals
