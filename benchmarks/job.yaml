description: The job that job.py times. The baseline reads the same numbers, and has none of the marked savings.
task: findings
sizes: [64, 96, 128]
model:
  architecture: resnet18.a1_in1k
  standardise: true
  dropped_stages: 1  # a saving
  pooling: log-sum-exp
  dropout: 0.1
training:
  epochs: 3
  growing_epochs: 1  # a saving
  batch_size: 32
  learning_rate: 0.001
  weight_decay: 0.05
  schedule: cosine
  class_weight_scale: 0.25
  augmentation: {flip: true, rescale: 0.125, crop: 0.125, intensity: 0.1, contrast: 0.15}
search:
  trials: 6
  images: 1000  # a saving
  space:
    model.dropout: {low: 0, high: 0.3}
    training.learning_rate: {low: 0.0003, high: 0.003, log: true}
    training.class_weight_scale: {low: 0, high: 0.5}
ensemble: {weighting: fitted, precision: float32}
