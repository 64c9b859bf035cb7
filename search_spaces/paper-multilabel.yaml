description: Mirthipati's deeper CNN on all findings, with class weights N/n.
base: paper-binary
task: findings
model:
  conv_layers: 5
  dense_layers: 2
  dense_size: 256
training:
  class_weight_scale: 1
