# Generated clusters that drift. No download, and done in seconds.
seed: 0
data:
  source: demo/source
  target: demo/target
