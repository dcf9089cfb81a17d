"""One adapter per model family, and the policy that wraps a loaded model."""
