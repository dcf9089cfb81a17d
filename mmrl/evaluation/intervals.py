"""95% intervals for metrics, and for the difference between two models on the same samples."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mmrl.scoring.task import Indices, Means, Metrics

Interval = tuple[float, float]
Z = 1.959964


def intervals(metrics: Metrics, indices: Indices) -> dict[str, Interval]:
    """Wilson's interval for a share of right answers, as it holds near 0 and 1 too; else the bootstrap's."""
    if not isinstance(metrics, Means):
        return _bootstrap(metrics, indices, 200)
    columns = {name: column[indices][~np.isnan(column[indices])] for name, column in metrics.columns.items()}
    shares = {name: values for name, values in columns.items() if len(values) and np.isin(values, (0, 1)).all()}
    others = _bootstrap(metrics, indices, 2000) if len(shares) < len(columns) else {}
    return others | {name: wilson(int(values.sum()), len(values)) for name, values in shares.items()}


def difference(ours: Metrics, theirs: Metrics) -> Metrics:
    """Ours less theirs. Both see the same selection, which is what pairs an interval."""

    def both(indices: Indices) -> dict[str, float]:
        baseline = theirs(indices)
        return {name: value - baseline[name] for name, value in ours(indices).items() if name in baseline}

    return both


def paired_intervals(ours: Metrics, theirs: Metrics, indices: Indices) -> dict[str, Interval]:
    return _bootstrap(difference(ours, theirs), indices, 2000 if isinstance(ours, Means) else 200)


def wilson(right: int, count: int) -> Interval:
    centre = (right + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(right * (count - right) / count + Z**2 / 4) / (count + Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def _bootstrap(metrics: Metrics, indices: Indices, resamples: int) -> dict[str, Interval]:
    values = defaultdict(list)
    for resample in _resamples(indices, resamples if len(indices) < 20_000 else 200):
        for name, value in metrics(resample).items():
            values[name].append(value)
    return {name: (float(np.quantile(seen, 0.025)), float(np.quantile(seen, 0.975))) for name, seen in values.items()}


def _resamples(indices: Indices, count: int) -> Iterator[Indices]:
    rng = np.random.default_rng(0)
    return (rng.choice(indices, len(indices)) for _ in range(count))
