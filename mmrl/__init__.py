"""Post-train vision-language models with reinforcement learning on rule-based rewards."""
