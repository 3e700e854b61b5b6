"""JSON objects in which no key silently replaces another."""

from typing import Any

from tfclient.errors import Malformed


def unique_keys(source: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With `source` bound, an `object_pairs_hook` that refuses a repeated key."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Malformed(f"{source} has the key {key!r} twice")
        found[key] = value
    return found
