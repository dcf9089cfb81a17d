"""The typed configuration and its YAML form."""
