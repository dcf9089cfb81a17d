"""One Family for each architecture, and the policy that wraps a loaded model."""
