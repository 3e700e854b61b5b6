"""Rewrite a graph so that it logs the health of every floating-point tensor."""
