"""Several processes working as one run."""
