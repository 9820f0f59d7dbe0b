"""Test the GPU path without a device: a strict fake GPU, and simulated kernels."""
