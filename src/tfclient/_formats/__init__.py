"""File formats: SavedModels, debugger dumps, profiles and traces."""
