"""Workers, sessions, registered graphs and steps: one resource lifetime each."""
