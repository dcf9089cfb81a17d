"""`mmrl compare`: runs that differ only in their seed form a group, and intervals are over those seeds."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from scipy import stats

from mmrl.config.plan import flatten
from mmrl.errors import UserError, suggestion
from mmrl.runs.metrics import main_scores, names, series
from mmrl.runs.migration import in_former_order
from mmrl.runs.run_folder import MAY_CHANGE
from mmrl.runs.stored_run import StoredRun
from mmrl.stats.intervals import Interval, written

# Of the settings that may change on a resume, these still change what is learned.
TELLING = re.compile(r"train\.steps|rollout\.(engine|max_staleness)|data\.\d+\.(train|eval)\.(path|images)")
MAX_KEYS_IN_NAME = 3
COSTS = {"seconds": "seconds", "rollouts": "rollouts", "tokens": "completion_tokens"}  # with their metrics


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: Interval | None  # None for a single seed

    def written(self, signed: bool = False) -> str:
        return written(self.mean, self.interval, signed)


@dataclass(frozen=True)
class Variant:
    name: str
    runs: list[str]
    seeds: list[int]
    step: int  # the last that all its runs have scored
    score: Estimate
    gain: Estimate | None  # within the last stage, if all runs have as many stages
    lead: Estimate | None  # over the first variant
    curve: dict[int, Estimate]
    costs: dict[str, dict[int, float]]  # a run's mean total of each of COSTS, up to each step of the curve
    test: Estimate | None  # if all its runs have scored the test sets
    test_lead: Estimate | None


@dataclass(frozen=True)
class Comparison:
    metric: str
    variants: list[Variant]
    notes: list[str]

    def table(self) -> list[list[str]]:
        """A header, and a row for each variant."""
        rows = [["", "seeds", "step", self.metric, "gain", "over the first", "test", "over the first", *COSTS]]
        for variant in self.variants:
            row = [variant.name, str(len(variant.seeds)), str(variant.step), variant.score.written()]
            for figure in (variant.gain, variant.lead, variant.test, variant.test_lead):
                row.append(figure.written(signed=figure is not variant.test) if figure else "")
            row += [f"{variant.costs[name][variant.step]:,.0f}" if name in variant.costs else "" for name in COSTS]
            rows.append(row)
        is_tested = any(variant.test for variant in self.variants)
        return rows if is_tested else [row[:6] + row[8:] for row in rows]


def compare_runs(runs: Sequence[StoredRun], metric: str | None, by: Sequence[str]) -> Comparison:
    if empty := [run.name for run in runs if not run.metrics()]:
        raise UserError(f"{empty[0]}: has logged nothing yet")
    keys = _metric_keys(runs, metric)
    curves = {run: _curve(run, keys) for run in runs}
    variants: list[Variant] = []
    first: dict[int, float] = {}
    tests, first_tests = _test_scores(runs), None
    for name, members in _groups(runs, by).items():
        steps = sorted(set.intersection(*(set(curves[run]) for run in members)))
        if not steps:
            raise UserError(f"{', '.join(run.name for run in members)}: have no step with {keys[0]} in common")
        finals = {run.stages[0].seed: curves[run][steps[-1]] for run in members}
        if len(finals) < len(members):
            raise UserError(f"{', '.join(run.name for run in members)}: form one group, but some have the same seed")
        curve = {step: _score([curves[run][step] for run in members]) for step in steps}
        since = members[0].stage_starts[-1] if _are_staged_alike(runs) else 0
        start = max([steps[0], *(step for step in steps if step <= since)])
        gains = [curves[run][steps[-1]] - curves[run][start] for run in members]
        gain = _estimate(gains) if start < steps[-1] else None
        lead, paths = _lead(finals, first) if first else None, [str(run.folder.path) for run in members]
        tested = {run.stages[0].seed: tests[run] for run in members} if tests.keys() >= set(members) else {}
        test = _score(list(tested.values())) if tested else None
        test_lead = _lead(tested, first_tests) if tested and first_tests else None
        figures = curve[steps[-1]], gain, lead, curve, _costs(members, steps), test, test_lead
        variants.append(Variant(name, paths, list(finals), steps[-1], *figures))
        first, first_tests = first or finals, tested if first_tests is None else first_tests
    title = keys[0] if len(keys) == 1 else f"mean of {len(keys)} held-out scores"
    return Comparison(title.removeprefix("eval/"), variants, _notes(runs, variants))


def _metric_keys(runs: Sequence[StoredRun], metric: str | None) -> list[str]:
    """By default, the main metrics of the eval sets that all runs end with."""
    if metric:
        known = names(runs[0].metrics(), "")
        if not (found := [key for key in (metric, f"eval/{metric}") if key in known and key != "method"]):
            raise UserError(f"{runs[0].name}: has no metric '{metric}'. {suggestion(metric, known)}")
        return found[:1]
    latest = [next(filter(None, map(main_scores, reversed(run.metrics()))), {}) for run in runs]
    if not (shared := _shared_keys(latest) or _shared_keys([main_scores(run.metrics()[-1], "test") for run in runs])):
        raise UserError("the runs have no held-out score in common. Name another metric, such as --metric reward.")
    return shared


def _shared_keys(scores: Sequence[dict[str, float]]) -> list[str]:
    return [key for key in scores[0] if all(key in own for own in scores)] if scores else []


def _test_scores(runs: Sequence[StoredRun]) -> dict[StoredRun, float]:
    """For each run that has ended with some, the mean main metric of the test sets that they share."""
    scored = {run: scores for run in runs if (scores := main_scores(run.metrics()[-1], "test"))}
    keys = _shared_keys(list(scored.values()))
    return {run: fmean(scores[key] for key in keys) for run, scores in scored.items() if keys}


def _costs(runs: Sequence[StoredRun], steps: Sequence[int]) -> dict[str, dict[int, float]]:
    """Evaluation and saving do not count. A cost that a run has not logged at every step is left out."""
    found = {}
    for name, key in COSTS.items():
        if all(key in row for run in runs for row in run.metrics() if row["step"]):
            totals = [_running_total(run, key) for run in runs]
            found[name] = {step: fmean(total[step] for total in totals) for step in steps}
    return found


def _running_total(run: StoredRun, key: str) -> dict[int, float]:
    rows = run.metrics()
    return dict(zip((row["step"] for row in rows), itertools.accumulate(row.get(key, 0) for row in rows), strict=True))


def _are_staged_alike(runs: Sequence[StoredRun]) -> bool:
    return len({len(run.stages) for run in runs}) == 1


def _curve(run: StoredRun, keys: Sequence[str]) -> dict[int, float]:
    each = [dict(series(run.metrics(), key)) for key in keys]
    return {step: fmean(curve[step] for curve in each) for step in each[0] if all(step in curve for curve in each)}


def _groups(runs: Sequence[StoredRun], by: Sequence[str]) -> dict[str, list[StoredRun]]:
    """The runs in groups that differ only in seed, named after the settings that tell them apart."""
    has_one_data = len({repr(run.folder.record()["data"]) for run in runs}) == 1  # then its paths do not matter
    settings = {run: _settings(run, with_paths=not has_one_data) for run in runs}
    if not _are_staged_alike(runs):
        for run, values in settings.items():
            values["train.method"] = "+".join(stage.train.method for stage in run.stages)
    keys = list(dict.fromkeys(key for values in settings.values() for key in values))
    if unknown := [key for key in by if key not in keys]:
        raise UserError(f"--by: no run has a setting '{unknown[0]}'. {suggestion(unknown[0], keys)}")
    differing = by or [key for key in keys if len({repr(values.get(key)) for values in settings.values()}) > 1]
    groups: dict[tuple[str, ...], list[StoredRun]] = {}
    for run, values in settings.items():
        groups.setdefault(tuple(str(values.get(key)) for key in differing), []).append(run)
    # A method brings settings of its own, which need no mention.
    told_apart = [len({values[:n] for values in groups}) for n in range(len(differing) + 1)]  # by the first n keys
    telling = [n for n in range(len(differing)) if told_apart[n + 1] > told_apart[n]]
    if not 0 < len(telling) <= MAX_KEYS_IN_NAME:
        return {members[0].name + (" and others" if members[1:] else ""): members for members in groups.values()}
    return {", ".join(f"{differing[n]}={values[n]}" for n in telling): members for values, members in groups.items()}


def _settings(run: StoredRun, with_paths: bool) -> dict[str, Any]:
    """A run's settings by dotted key, with the method first. Those of earlier stages are numbered."""
    found: dict[str, Any] = {}
    for index, stage in reversed(list(enumerate(run.stages))):
        prefix = "" if stage is run.stages[-1] else f"stages.{index}."
        settings = flatten(in_former_order(stage.model_dump(mode="json", exclude={"seed"})))
        for key, value in ({"train.method": None} | settings).items():
            if not MAY_CHANGE.fullmatch(key) or (TELLING.fullmatch(key) and (with_paths or not key.startswith("data"))):
                found[prefix + key] = value
    return found


def _estimate(values: Sequence[float]) -> Estimate:
    """The mean, with Student's t interval."""
    if len(values) < 2:
        return Estimate(values[0], None)
    return _tested(fmean(values), stats.ttest_1samp, values, 0)


def _score(values: Sequence[float]) -> Estimate:
    """As `_estimate`, but the interval of a fraction stays between 0 and 1."""
    estimate = _estimate(values)
    if estimate.interval is None or not 0 <= min(values) <= max(values) <= 1:
        return estimate
    return Estimate(estimate.mean, (max(estimate.interval[0], 0), min(estimate.interval[1], 1)))


def _lead(ours: dict[int, float], theirs: dict[int, float]) -> Estimate:
    """The difference of means. Paired if the seeds are the same, as the data's order then is; else Welch's."""
    if ours.keys() == theirs.keys():
        return _estimate([ours[seed] - theirs[seed] for seed in ours])
    lead = fmean(ours.values()) - fmean(theirs.values())
    if min(len(ours), len(theirs)) < 2:
        return Estimate(lead, None)
    return _tested(lead, partial(stats.ttest_ind, equal_var=False), list(ours.values()), list(theirs.values()))


def _tested(mean: float, t_test: Callable[..., Any], *samples: Any) -> Estimate:
    with warnings.catch_warnings(action="ignore"):  # of equal values, whose interval has no width
        low, high = map(float, t_test(*samples).confidence_interval())
    return Estimate(mean, (mean, mean) if math.isnan(low) else (low, high))


def _notes(runs: Sequence[StoredRun], variants: Sequence[Variant]) -> list[str]:
    notes = ["In brackets: 95% intervals over seeds."]
    if any(len(variant.seeds) < 2 for variant in variants):
        notes.append("One seed has no such interval. For one over the samples, use mmrl eval --baseline.")
    for run in runs:
        if (done := run.metrics()[-1]["step"]) < (steps := sum(stage.train.steps for stage in run.stages)):
            notes.append(f"{run.name} has done {done} of its {steps} steps.")
    if len({repr([dataset.eval for dataset in run.stages[-1].data]) for run in runs}) > 1:
        notes.append("The runs name different eval data, so their scores may not compare.")
    if len({repr([stage.mixture.alignment for stage in run.stages]) for run in runs}) > 1:
        notes.append("mixture.alignment takes samples out of the eval sets, so only the runs' test scores compare.")
    return notes
