"""The `tfclient` command."""

from tfclient.cli._main import main

__all__ = ["main"]
