"""Images and geometry. Everything here speaks pixels of the upright original."""
