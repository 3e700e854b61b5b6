"""Who owns whom, and how things open, close and time out. Nothing here knows TensorFlow."""
