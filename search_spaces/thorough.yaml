description: For two cores and up to two hours. DenseNet-121 fine-tuned on all findings, from size to size.
task: [findings, No Finding]
sizes: [256, 384, 512]
split:
  validation: 0.12
model:
  architecture: densenet121.ra_in1k
  dropped_stages: 1
  finetune_stages: 2
  standardise: true
  pooling: log-sum-exp
  mirror: true
  dropout: 0.1
training:
  epochs: 10
  growing_epochs: 4
  patience: 10
  batch_size: 16
  learning_rate: 0.0005
  weight_decay: 0.05
  schedule: cosine
  average_weights: 1
  class_weight_scale: 0.25
  box_weight: 0.5
  augmentation: {flip: true, rescale: 0.15, crop: 0.08, rotation: 8, intensity: 0.05, contrast: 0.25}
ensemble:
  weighting: fitted
