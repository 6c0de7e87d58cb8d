"""Errors, labels, metrics, splits, processes and progress. Nothing here imports PyTorch."""
