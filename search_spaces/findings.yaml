description: For GPUs. The default recipe, on all findings at once.
base: pneumothorax
task: findings
