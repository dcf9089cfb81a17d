"""Samples, the readers that produce them and their validation."""
