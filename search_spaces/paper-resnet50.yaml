description: Mirthipati's ResNet-50 on all findings.
base: paper-multilabel
model:
  architecture: resnet50.tv_in1k
  finetune_stages: all
  pooling: average
  dense_layers: 0
training:
  learning_rate: 0.0001
