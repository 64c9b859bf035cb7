description: For two cores and one to two hours. DenseNet-121 fine-tuned on all findings from size to size, with a ConvNeXt and a DINOv2.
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
  epochs: 6
  growing_epochs: 1
  patience: 6
  batch_size: 16
  learning_rate: 0.0005
  weight_decay: 0.05
  schedule: cosine
  average_weights: 1
  class_weight_scale: 0.25
  box_weight: 1.5
  augmentation: {flip: true, rescale: 0.15, crop: 0.08, rotation: 8, intensity: 0.05, contrast: 0.25}
ensemble:
  weighting: fitted
  members:
    convnext:
      model.architecture: convnext_tiny.fb_in22k
      model.finetune_stages: 1
      training.learning_rate: 0.0002
      training.head_rate_scale: 3
    dino:
      model.architecture: vit_small_patch14_dinov2.lvd142m
      model.dropped_stages: 4
      model.finetune_stages: 5
      training.learning_rate: 0.00006
      training.head_rate_scale: 10
