"""Only for type checkers, which read upb.pyi."""
