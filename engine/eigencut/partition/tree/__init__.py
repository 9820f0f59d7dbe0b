"""The cluster tree, its separation tests and the selection of k."""
