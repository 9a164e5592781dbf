# Two .npz files of features, each with X and, for the source, y. Svmlight and .npy files work too.
#   --data.source a.npz --data.target b.npz
seed: 0
model:
  encoder: identity
