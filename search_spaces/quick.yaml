description: For a laptop. Heads on a frozen ResNet-50 at three sizes, whose features are computed once.
task: pneumothorax
sizes: [256, 384, 512]
model:
  architecture: resnet50.tv_in1k
  finetune_stages: 0
  feature_stages: 2
  pooling: average+max
  dense_layers: 1
  dense_size: 128
  dropout: 0.5
training:
  epochs: 24
  patience: 8
  batch_size: 64
  learning_rate: 0.0003
  weight_decay: 0.1
  class_weight_scale: 0.5
search:
  trials: 24
  space:
    model.dense_layers: {low: 0, high: 2}
    model.dense_size: [64, 128, 256]
    training.learning_rate: {low: 0.00003, high: 0.001, log: true}
    training.class_weight_scale: {low: 0, high: 1}
