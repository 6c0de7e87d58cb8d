"""What is said of each kind of run: one file a kind, from its typed results to a `Summary`."""
