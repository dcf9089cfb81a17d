"""A second model's ratings, for the rewards that no rule can give."""
