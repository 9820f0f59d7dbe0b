"""Validate the user's input, and convert it to one representation."""
