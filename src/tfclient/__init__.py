"""An asyncio client for TensorFlow's distributed runtime."""
