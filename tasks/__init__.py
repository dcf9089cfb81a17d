"""The built-in tasks: one module each, named as in a config."""
