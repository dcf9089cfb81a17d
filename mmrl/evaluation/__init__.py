"""Answering held-out samples and summarising the scores."""
