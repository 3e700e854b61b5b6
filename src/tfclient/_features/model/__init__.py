"""Uploading, loading and calling SavedModels."""
