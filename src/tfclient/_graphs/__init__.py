"""Loading, building, pruning and wiring graphs."""
