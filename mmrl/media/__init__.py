"""Images, video and geometry. Everything here speaks pixels of the upright original, and its seconds."""
