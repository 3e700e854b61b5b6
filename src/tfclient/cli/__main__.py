"""`python -m tfclient.cli`."""

from tfclient.cli import main

main(prog_name="tfclient")
