description: The same without class weights.
base: paper-multilabel
training:
  class_weight_scale: 0
