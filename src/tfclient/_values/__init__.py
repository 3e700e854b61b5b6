"""Tensors, dtypes, device names and rendezvous keys. No I/O."""
