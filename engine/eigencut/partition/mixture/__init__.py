"""A mixture of spherical Gaussians, for touching clusters that the graph does not resolve."""
