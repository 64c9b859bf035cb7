description: For a laptop. Linear heads on a frozen ResNet-50 at three sizes and on a frozen DINOv2, whose features are computed once.
task: pneumothorax
sizes: [256, 384, 512]
model:
  architecture: resnet50.tv_in1k
  finetune_stages: 0
  dropped_stages: 1
  feature_stages: 2
  pooling: max+grid
  dropout: 0.5
training:
  epochs: 8
  patience: 8
  batch_size: 64
  learning_rate: 0.0001
  weight_decay: 0.1
  schedule: cosine
  class_weight_scale: 1
search:
  trials: 8
  space:
    model.dropout: {low: 0.2, high: 0.7}
    training.learning_rate: {low: 0.00005, high: 0.0003, log: true}
    training.class_weight_scale: {low: 0.5, high: 1}
ensemble:
  weighting: fitted
  members:
    dino:
      model.architecture: vit_small_patch14_dinov2.lvd142m
      model.dropped_stages: 6
      model.feature_stages: 1
      training.learning_rate: 0.0004
