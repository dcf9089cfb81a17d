"""95% intervals for metrics, and for the difference between two models on the same samples."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mmrl.datasets.sample import Sample
from mmrl.scoring.task import Indices, Means, Metrics

Interval = tuple[float, float]
Z = 1.959964


def image_clusters(samples: Sequence[Sample]) -> Indices:
    """A number for each sample, the same for those about one image or video, which tend to be right together."""
    keys = [
        (sample.video or sample.image).path if sample.files else f"#{index}" for index, sample in enumerate(samples)
    ]
    return np.unique(keys, return_inverse=True)[1]


def intervals(metrics: Metrics, indices: Indices, clusters: Indices | None = None) -> dict[str, Interval]:
    """Wilson's interval for a share of right answers, as it holds near 0 and 1 too; else the bootstrap's."""
    columns = metrics.columns if isinstance(metrics, Means) else {}
    known = {name: column[indices][~np.isnan(column[indices])] for name, column in columns.items()}
    shares = {name: values for name, values in known.items() if len(values) and np.isin(values, (0, 1)).all()}
    resamples = _resamples(metrics, indices)
    found = {} if shares and len(shares) == len(columns) else _bootstrap(metrics, indices, indices, resamples)
    found |= {name: wilson(int(values.sum()), len(values)) for name, values in shares.items()}
    return _widened(found, metrics, indices, clusters, resamples)


def difference(ours: Metrics, theirs: Metrics) -> Metrics:
    """Ours less theirs. Both see the same selection, which is what pairs an interval."""
    if isinstance(ours, Means) and isinstance(theirs, Means) and ours.columns.keys() == theirs.columns.keys():
        gains = Means([])
        gains.columns = {name: column - theirs.columns[name] for name, column in ours.columns.items()}
        if not any(np.isnan(column).any() for column in gains.columns.values()):
            return gains

    def both(indices: Indices) -> dict[str, float]:
        baseline = theirs(indices)
        return {name: value - baseline[name] for name, value in ours(indices).items() if name in baseline}

    return both


def paired_intervals(
    ours: Metrics, theirs: Metrics, indices: Indices, clusters: Indices | None = None
) -> dict[str, Interval]:
    gain, resamples = difference(ours, theirs), _resamples(ours, indices)
    return _widened(_bootstrap(gain, indices, indices, resamples), gain, indices, clusters, resamples)


def written(value: float, interval: Interval | None, signed: bool = False) -> str:
    form = "+.3f" if signed else ".3f"
    return f"{value:{form}}" + (f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "")


def wilson(right: int, count: int) -> Interval:
    centre = (right + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(right * (count - right) / count + Z**2 / 4) / (count + Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def _resamples(metrics: Metrics, indices: Indices) -> int:
    return 2000 if isinstance(metrics, Means) and len(indices) < 20_000 else 200


def _widened(
    found: dict[str, Interval], metrics: Metrics, indices: Indices, clusters: Indices | None, resamples: int
) -> dict[str, Interval]:
    """To cover the bootstrap over whole clusters too. That alone would be too narrow where there are few."""
    if clusters is None or len(np.unique(clusters[indices])) == len(indices):
        return found
    coarse = found | _bootstrap(metrics, indices, clusters[indices], resamples)
    return {name: (min(low, coarse[name][0]), max(high, coarse[name][1])) for name, (low, high) in found.items()}


def _bootstrap(metrics: Metrics, indices: Indices, units: Indices, resamples: int) -> dict[str, Interval]:
    """Samples with the same number in `units` are drawn together."""
    rng, values = np.random.default_rng(0), defaultdict(list)
    distinct, unit_of = np.unique(units, return_inverse=True)
    weighted = metrics.weighted(indices) if isinstance(metrics, Means) else lambda times: metrics(indices.repeat(times))
    for _ in range(resamples):
        times_drawn = np.bincount(rng.integers(len(distinct), size=len(distinct)), minlength=len(distinct))
        for name, value in weighted(times_drawn[unit_of]).items():
            values[name].append(value)
    return {name: (float(np.quantile(seen, 0.025)), float(np.quantile(seen, 0.975))) for name, seen in values.items()}
