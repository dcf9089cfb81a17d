"""The training loop, the learner and a run's files."""
