"""Argument validation, memory limits, progress reporting and numerical helpers."""
