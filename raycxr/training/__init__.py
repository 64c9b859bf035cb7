"""Augmentation, the loss, the loop and its distribution over workers."""
