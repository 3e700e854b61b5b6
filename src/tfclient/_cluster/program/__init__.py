"""Graphs that TensorFlow's master runs across a cluster."""
