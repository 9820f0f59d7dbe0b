"""What all searches build on: the result type, brute force and recall measurement."""
