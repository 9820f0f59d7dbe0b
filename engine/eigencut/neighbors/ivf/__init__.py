"""Approximate neighbor search with an inverted file (IVF) index."""
