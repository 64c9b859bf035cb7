description: The default, for GPUs. ResNet-50 fine-tuned at three sizes to find pneumothorax.
task: pneumothorax
sizes: [256, 384, 512]
model:
  architecture: resnet50.tv_in1k
  finetune_stages: 3
  pooling: average+max
  dense_layers: 0
  dense_size: 256
  dropout: 0.2
training:
  head_epochs: 1
  epochs: 8
  patience: 4
  batch_size: 32
  learning_rate: 0.0001
  head_rate_scale: 5
  average_weights: 1
  weight_decay: 0.05
  schedule: cosine
  class_weight_scale: 0.5
  augmentation: {flip: true, rescale: 0.125, crop: 0.125, intensity: 0.1, contrast: 0.15}
search:
  trials: 16
  space:
    model.finetune_stages: {low: 2, high: 5}
    model.dense_layers: {low: 0, high: 2}
    model.dense_size: [128, 256, 512]
    training.learning_rate: {low: 0.00002, high: 0.0003, log: true}
    training.class_weight_scale: {low: 0, high: 1}
