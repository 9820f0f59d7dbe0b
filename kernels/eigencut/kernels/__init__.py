"""The array back end, and the loops that arrays cannot express."""
