"""The weighted graph, its operations, its coarsening and its statistics."""
