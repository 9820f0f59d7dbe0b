"""Graph builders, which turn X into an affinity graph."""
