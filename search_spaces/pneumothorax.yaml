description: The default, for GPUs. ResNet-50 fine-tuned at three sizes to find pneumothorax.
task: pneumothorax
sizes: [256, 384, 512]
model:
  architecture: resnet50.tv_in1k
  finetune_stages: 3
  standardise: true
  pooling: average
  mirror: true
  dropout: 0.1
training:
  head_epochs: 1
  epochs: 8
  patience: 4
  batch_size: 32
  learning_rate: 0.0002
  head_rate_scale: 2
  average_weights: 1
  weight_decay: 0.05
  schedule: cosine
  class_weight_scale: 0.25
  box_weight: 1.5
  keep_folds: true
  augmentation: {flip: true, rescale: 0.15, crop: 0.08, rotation: 8, intensity: 0.05, contrast: 0.25}
search:
  trials: 24
  images: 20000
  space:
    model.pooling: [average, log-sum-exp]
    model.dropped_stages: [0, 1]
    model.finetune_stages: {low: 2, high: 5}
    training.learning_rate: {low: 0.00003, high: 0.0005, log: true}
    training.class_weight_scale: {low: 0, high: 1}
    training.augmentation.rescale: {low: 0.05, high: 0.3}
    training.augmentation.rotation: {low: 0, high: 15}
ensemble:
  runners_up: 1
  weighting: fitted
  members:
    convnext:
      model.architecture: convnext_tiny.fb_in22k
      model.dropped_stages: 1
      model.pooling: log-sum-exp
    densenet:
      model.architecture: densenet121.ra_in1k
      model.dropped_stages: 1
      model.pooling: log-sum-exp
      training.learning_rate: 0.0005
