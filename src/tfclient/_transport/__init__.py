"""Connections, framing, retries and the mapping of failures to errors."""
