description: For a laptop or one GPU. Heads on RAD-DINO, pretrained on chest X-rays, whose features are computed once.
base: quick
# RAD-DINO was trained at 518 px, to which its patches of 14 px round this size.
sizes: [512]
model:
  architecture: hf:microsoft/rad-dino
  dropped_stages: 0
  feature_stages: 1
