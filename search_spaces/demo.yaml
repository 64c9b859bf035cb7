description: A small CNN on generated phantoms. It shows that the software works.
task: pneumothorax
sizes: [64, 96, 128]
model:
  architecture: cnn
  conv_layers: 4
  filters: 16
  pooling: average+max
  dense_layers: 1
  dense_size: 32
training:
  epochs: 10
  batch_size: 16
  learning_rate: 0.003
  class_weight_scale: 0.5
  augmentation: {flip: true, rescale: 0.05, crop: 0.05, intensity: 0.05}
search:
  trials: 6
  space:
    model.conv_layers: {low: 3, high: 5}
    model.dense_size: [16, 32, 64]
    training.learning_rate: {low: 0.001, high: 0.01, log: true}
    training.class_weight_scale: {low: 0, high: 1}
