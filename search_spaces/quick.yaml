description: For a laptop. Linear heads on frozen trunks, whose features are computed once. ResNet-18 at three sizes, with a ConvNeXt and a DINOv2.
task: pneumothorax
sizes: [256, 384, 512]
split:
  folds: 4
model:
  architecture: resnet18.a1_in1k
  finetune_stages: 0
  dropped_stages: 1
  feature_stages: 2
  pooling: max+grid
  dropout: 0.5
training:
  epochs: 8
  patience: 8
  batch_size: 64
  learning_rate: 0.0004
  weight_decay: 0.1
  schedule: cosine
  class_weight_scale: 1
search:
  trials: 6
  prune: false  # a trial takes seconds, and its first epoch only favours high rates
  space:
    model.dropout: {low: 0.2, high: 0.7}
    training.learning_rate: {low: 0.0002, high: 0.0008, log: true}
    training.class_weight_scale: {low: 0.5, high: 1}
ensemble:
  weighting: fitted
  members:
    convnext:
      model.architecture: convnext_tiny.fb_in22k
      training.learning_rate: 0.0003
    dino:
      model.architecture: vit_small_patch14_dinov2.lvd142m
      model.dropped_stages: 6
      model.feature_stages: 1
