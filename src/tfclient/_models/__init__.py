"""Reading, uploading, loading and calling SavedModels."""
