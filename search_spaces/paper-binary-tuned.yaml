description: Mirthipati's tuned model. The same, with a search over layers and dense size.
base: paper-binary
search:
  trials: 12
  space:
    model.conv_layers: {low: 3, high: 6}
    model.dense_size: [128, 256, 512]
