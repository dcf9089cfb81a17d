"""Choosing the held-out samples that `mixture.alignment` steers by."""

import random
from collections.abc import Mapping, Sequence

from mmrl.config.mixture import AlignmentSettings
from mmrl.console import say
from mmrl.datasets.splits import hold_out
from mmrl.errors import UserError, suggestion
from mmrl.records.sample import Sample


def trusted_samples(
    settings: AlignmentSettings | None, evals: Mapping[str, Sequence[Sample]]
) -> dict[str, list[Sample]]:
    """By target. The choice does not follow the run's seed, so that runs are scored on the same rest."""
    if settings is None:
        return {}
    if not evals:
        raise UserError("mixture.alignment takes its trusted samples from eval sets. Give a dataset an eval.")
    chosen = {}
    for name in settings.targets or evals:
        if name not in evals:
            raise UserError(
                f"mixture.alignment.targets: '{name}' is no dataset with an eval. {suggestion(name, evals)}"
            )
        samples = evals[name]
        _, trusted = hold_out(samples, min(settings.samples / len(samples), 0.5), seed=0)
        chosen[name] = random.Random(0).sample(trusted, len(trusted))  # each is set against the next, of any class
        if len({repr(sample.answer) for sample in trusted}) < 2:
            raise UserError(
                f"mixture.alignment: the {len(trusted)} trusted samples of {name} need gold answers that differ. "
                "Give it a larger eval set, or name the other datasets in mixture.alignment.targets."
            )
        say(f"{name}: {len(trusted)} of {len(samples)} eval samples steer the mixture, and are not scored.")
    return chosen
