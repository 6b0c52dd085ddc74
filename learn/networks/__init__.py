"""Our own networks: a default for each task."""
