"""Finding the op that made a NaN or an infinity in a live step."""
