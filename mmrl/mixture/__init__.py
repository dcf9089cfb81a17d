"""Which samples each step trains on."""
