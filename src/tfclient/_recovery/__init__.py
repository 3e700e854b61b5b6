"""The life of one step, and what lets it survive a failing connection."""
