"""The nodes that carry feeds, results and recovery, which tfclient adds to users' graphs."""
