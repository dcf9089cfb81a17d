"""The benchmark cards: one YAML file each."""
