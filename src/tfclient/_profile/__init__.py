"""A profiled step's recording, as tables, graphs and a trace."""
