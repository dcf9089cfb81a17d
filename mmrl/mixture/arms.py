"""A stage's datasets as the arms of its mixture."""

from collections import defaultdict
from collections.abc import Sequence

from mmrl.config.schema import Config
from mmrl.datasets.sample import Sample
from mmrl.errors import UserError, brief, suggestion
from mmrl.mixture.drawing import Arm

MAX_LEVELS = 100


def arms_of(config: Config, samples: Sequence[Sequence[Sample]]) -> list[Arm]:
    """With `levels`, a dataset's weight is split evenly between the values of that field."""
    field = config.mixture.bandit.levels if config.mixture.bandit else None
    arms = []
    for index, (name, settings, own) in enumerate(zip(config.dataset_names, config.data, samples, strict=True)):
        if field and any(sample.extra.get(field.lower()) is not None for sample in own):
            levels = _levels(own, field.lower())
            arms += [Arm(f"{name}/{level}", index, levels[level], settings.weight / len(levels)) for level in levels]
        else:
            arms.append(Arm(name, index, range(len(own)), settings.weight))
    if field and all(isinstance(arm.members, range) for arm in arms):
        known = {name for own in samples for sample in own[:1] for name in sample.extra}
        raise UserError(
            f"mixture.bandit.levels: no training sample has the field '{field}'. {suggestion(field, known)}"
        )
    if config.mixture.bandit and sum(arm.weight > 0 for arm in arms) < 2:
        raise UserError("mixture.bandit has nothing to choose between. Give it several datasets, or levels.")
    return arms


def _levels(samples: Sequence[Sample], field: str) -> dict[str, list[int]]:
    levels = defaultdict(list)
    for index, sample in enumerate(samples):
        if not isinstance(level := sample.extra.get(field), str | int | float):
            raise UserError(f"{sample.where}: '{field}' should name its level, as in other rows, not {brief(level)}")
        levels[f"{level:g}" if isinstance(level, float) else str(level).strip()].append(index)
        if len(levels) > MAX_LEVELS:
            raise UserError(f"{sample.where}: '{field}' has over {MAX_LEVELS} different values. Round it to a few.")
    return dict(sorted(levels.items()))
