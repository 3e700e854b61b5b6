"""Reading a SavedModel's folder, graph and signatures."""
