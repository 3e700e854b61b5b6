"""Several servers, addressed by job and index."""
