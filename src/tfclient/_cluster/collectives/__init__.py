"""Groups of workers that reduce, gather and broadcast."""
