"""Sessions, and the runnable that every graph, signature, model and program is."""
