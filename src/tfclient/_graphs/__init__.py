"""Loading, building, pruning and placing graphs."""
