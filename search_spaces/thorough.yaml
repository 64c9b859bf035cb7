description: The most that two cores can learn in two hours from a few thousand images.
task: [findings, No Finding]
sizes: [256, 384, 512]
model:
  architecture: resnet50.tv_in1k
  finetune_stages: all
  pooling: average+max
training:
  epochs: 8
  patience: 8
  batch_size: 16
  learning_rate: 0.0002
  head_rate_scale: 3
  weight_decay: 0.05
  schedule: cosine
  class_weight_scale: 0.25
  augmentation: {flip: true, rescale: 0.125, crop: 0.125, rotation: 8, intensity: 0.1, contrast: 0.15}
