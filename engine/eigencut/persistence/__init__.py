"""Saved models: format 2, which estimators pickle, and the migration from format 1.

A state is a tree of dictionaries, NumPy arrays and plain values. Its keys and tags belong to the
format, and do not follow renames in the code. To store something new, add a key to the `encode_`
function and read it with `state.get`, because older states lack it. Raise `FORMAT_VERSION` if a
released reader would give wrong results by ignoring that key. Store no caches.
"""
