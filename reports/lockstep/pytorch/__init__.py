"""Traces of PyTorch models. Only this package imports torch."""
