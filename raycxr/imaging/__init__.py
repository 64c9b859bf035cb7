"""Bytes to a grey image, resizing and PCA compression."""
