"""Times tfclient beside its peers. Run it with `nox -s benchmarks`."""
