"""Turn a graph into labels."""
