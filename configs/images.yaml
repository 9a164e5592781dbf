# Your own pictures: a folder for each class in the source, and any folder in the target. Or two .npz files.
#   --data.source studio --data.target street
# Photographs get a frozen DINOv2-small, and pictures of other bands than grey or colour get fixed features.
seed: 0
model:
  encoder: auto
