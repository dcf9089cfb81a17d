"""`mmrl mix search`: pilots, a fit, runs to confirm its candidates, and a config to train."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import yaml
from scipy import stats

from mmrl import files
from mmrl.config.plan import Plan, chosen_settings
from mmrl.console import say
from mmrl.errors import RunError, UserError
from mmrl.mixture import heuristics
from mmrl.mixture.pilots import FAILURE_FILE, HEURISTICS, Pilot, Pilots, Train, blend, first_pilots, in_own_process
from mmrl.mixture.template import Template
from mmrl.ownership import Ledger
from mmrl.report.mixture import write_mixture_report
from mmrl.runs.run_folder import RunFolder, code_digests
from mmrl.stats.surrogate import MIN_RUNS, Array, Fit, Surrogate, effects, fit_scores, seed_noise
from mmrl.training.data import close_tasks, fingerprints
from mmrl.training.preflight import prepare

COLD_START = "cold-start"
FALSE_ALARMS = 0.05
LATER_SEEDS = 10_000  # above those of the first pilots
SAME_BLEND = 0.1  # the sum of differences in weight under which two candidates are one


@dataclass(frozen=True)
class Scored:
    name: str
    kind: str
    weights: dict[str, float]
    score: float
    targets: dict[str, float]
    seconds: float


@dataclass(frozen=True)
class SearchResult:
    best: dict[str, float]  # uniform, unless a candidate has beaten it by more than seed noise explains
    distinguishable: bool
    message: str
    config: str
    fit_message: str  # how far the surrogate behind the candidates can be trusted
    cv_error: float
    seed_noise: float | None
    compared: list[dict[str, Any]]  # uniform, the heuristics and the candidates: weights, mean score and runs
    pilots: list[Scored]
    failed: dict[str, str]
    steps: int  # of all pilots together

    def summary(self) -> str:
        lines = [f"{len(self.pilots)} pilots, {self.steps} steps in all. Cross-validated error {self.cv_error:.3f}."]
        lines += [f"Seed noise {self.seed_noise:.3f}."] if self.seed_noise is not None else []
        lines += [f"Pilot {name} failed, and is left out: {reason}" for name, reason in self.failed.items()]
        lines += filter(None, [self.fit_message])
        for row in self.compared:
            weights = ", ".join(f"{name} {weight:.2f}" for name, weight in row["weights"].items())
            lines.append(f"  {row['kind']:14} {row['score']:.3f} over {row['runs']} ({weights})")
        report = Path(self.config).with_name("report.html")
        return "\n".join([*lines, self.message, f"The report is {report}.", f"Next: mmrl train {self.config}"])


class Search:
    def __init__(self, plan: Plan, train: Train | None = None) -> None:
        self._plan = plan
        self.folder = Path(plan.search.output or f"{plan.output}-search").expanduser()
        self._template = Template(plan, self.folder)
        self._first = first_pilots(self._template.names, plan.search, plan.stages[0].seed)
        self._train = train or in_own_process(plan.search.processes)
        self._pilots = Pilots(self.folder / "pilots", self._train)
        self._start = self.folder.absolute() / "pilots" / COLD_START
        self._metric_of: dict[str, str] = {}
        self._failed: dict[str, str] = {}

    def write_pilots(self) -> list[Path]:
        """The configs that can be trained now, in any order and anywhere. Once they have been, there may be more."""
        with RunFolder(self.folder).locked():
            self._begin()
            if self._lacks_start():
                return [self._pilots.write(COLD_START, self._template.cold_start())]
            due = self._unfinished(self._first) or self._unfinished(self._later_pilots(self._scored(self._first)))
            return [self._pilots.write(pilot.name, self._config(pilot)) for pilot in due]

    def run(self) -> SearchResult:
        with RunFolder(self.folder).locked():
            self._begin()
            if self._lacks_start():
                log = self._start.with_suffix(".log")
                say(f"Training the stages before the last, for all pilots. Their log is {log}.")
                self._train(self._pilots.write(COLD_START, self._template.cold_start()), log)
                if self._lacks_start():
                    raise RunError(f"the stages before the last have failed. Their log is {log}.")
            first = self._scored(self._first)
            later = self._scored(self._later_pilots(first))
            fit = fit_scores(self._template.names, *_arrays(first))
            result = self._conclude(first, later, fit)
            self._write(result, first, fit)
            return result

    def _begin(self) -> None:
        """Find what would fail every pilot, and refuse a folder whose pilots are another search's."""
        record = self.folder / "search.json"
        if not record.exists() and any(path.name not in (".lock", "data", "views") for path in self.folder.iterdir()):
            raise UserError(f"{self.folder}: holds something other than a search. Set another search.output.")
        fitted, data, _, _ = prepare(self._plan, self.folder / "data", self.folder / "views")
        close_tasks([entry for stage in data for entry in stage])
        self._plan = self._plan.with_steps(dict(enumerate(s.train.steps for s in fitted.stages)), settled=True)
        template = Template(self._plan, self.folder)
        template.check_targets(data[-1])
        self._metric_of = {entry.name: entry.score_key for entry in data[-1]}
        learned = [RunFolder.essence(stage) for stage in self._plan.stages]
        lengths = [stage.train.steps for stage in self._plan.stages[:-1]], template.steps
        identity = hashlib.sha256(repr((learned, lengths, fingerprints(self._plan, data))).encode()).hexdigest()
        code = [code_digests(stage) for stage in self._plan.stages]
        stored = files.read_versioned(record) if record.exists() else {}
        if stored.get("identity", identity) != identity or stored.get("code", code) != code:
            raise UserError(
                f"{self.folder}: holds a search with another config, data or code. Set another search.output."
            )
        # Every pilot gets the token limits and the rates that the first ones got.
        rates = stored.get("rates", []) if stored else list(map(chosen_settings, fitted.stages))
        limits = stored.get("max_new_tokens", []) if stored else [s.rollout.max_new_tokens for s in fitted.stages]
        files.write_versioned(record, {"identity": identity, "code": code, "max_new_tokens": limits, "rates": rates})
        plan = self._plan.with_lengths(dict(enumerate(limits)))
        for index, values in enumerate(rates):
            plan = plan.with_left_out(index, values)
        self._template = Template(plan, self.folder)

    def _lacks_start(self) -> bool:
        return self._template.shares_start and not RunFolder(self._start).final.exists()

    def _config(self, pilot: Pilot) -> dict[str, Any]:
        return self._template.pilot(pilot.weights, pilot.seed, self._start)

    def _unfinished(self, pilots: list[Pilot]) -> list[Pilot]:
        steps = self._template.last_step
        return [pilot for pilot in pilots if self._pilots.outcome(pilot.name, self._config(pilot), steps) is None]

    def _scored(self, pilots: list[Pilot]) -> list[Scored]:
        scored, targets = [], self._template.targets
        for pilot in pilots:
            metrics = self._pilots.finish(pilot.name, self._config(pilot), self._template.last_step)
            if isinstance(metrics, str):
                self._failed[pilot.name] = metrics
                say(f"Pilot {pilot.name} failed, and is left out: {metrics}")
                continue
            if missing := [name for name in targets if self._metric_of[name] not in metrics[-1]]:
                raise UserError(f"search.targets: dataset {missing[0]} has no held-out sample that can be scored")
            by_target = {name: metrics[-1][self._metric_of[name]] for name in targets}
            score = fmean(by_target.values(), list(targets.values()))
            seconds = sum(row.get("seconds", 0) for row in metrics)
            scored.append(Scored(pilot.name, pilot.kind, pilot.weights, score, by_target, seconds))
        return scored

    def _later_pilots(self, first: list[Scored]) -> list[Pilot]:
        if len(first) < MIN_RUNS:
            raise RunError(
                f"only {len(first)} pilots have finished. The others' logs are in {self._start.parent}. "
                f"A pilot is tried again once its settings change, or its {FAILURE_FILE} is deleted."
            )
        names, settings, (weights, scores) = self._template.names, self._plan.search, _arrays(first)
        uniform, peak = np.full(len(names), 1 / len(names)), Surrogate(weights, scores).optimum()
        candidates = [uniform]
        for offer in (peak, *weights[np.argsort(-scores, kind="stable")]):
            if len(candidates) <= settings.candidates and all(abs(offer - c).sum() > SAME_BLEND for c in candidates):
                candidates.append(offer)
        blends = list(zip(HEURISTICS, self._rules_of_thumb(first), strict=True))
        for number, candidate in enumerate(candidates[1:], 1):
            blends += [(f"candidate-{number}", candidate)] * settings.repeats
        seed = self._plan.stages[0].seed + LATER_SEEDS
        return [Pilot(kind, blend(names, mix), seed + index) for index, (kind, mix) in enumerate(blends)]

    def _rules_of_thumb(self, first: list[Scored]) -> list[Array]:
        """The blends of HEURISTICS. In-distribution targets are those of the datasets that are trained on."""
        corners, targets = [run for run in first if run.kind != "interior"], self._template.targets
        weights, overall = _arrays(corners)

        def scores(trained: bool) -> Array:
            sizes = {name: size for name, size in targets.items() if size and (name in self._template.names) == trained}
            if not sizes:
                return overall
            return np.array([fmean([run.targets[name] for name in sizes], list(sizes.values())) for run in corners])

        included, outside = (weights > 0).astype(float), scores(trained=False)
        return [
            heuristics.alpha_blend(included, scores(trained=True), outside),
            heuristics.collinearity_aware(included, outside),
            heuristics.leave_one_out(included, outside),
        ]

    def _conclude(self, first: list[Scored], later: list[Scored], fit: Fit) -> SearchResult:
        """Test the best candidate against uniform, on fresh runs alone: the pilots that suggested it flatter it."""
        by_kind: dict[str, list[Scored]] = {}
        for run in (*(run for run in first if run.kind == "uniform"), *later):
            by_kind.setdefault(run.kind, []).append(run)
        rows: dict[str, dict[str, Any]] = {
            kind: {"kind": kind, "weights": runs[0].weights, "score": fmean(r.score for r in runs), "runs": len(runs)}
            for kind, runs in by_kind.items()
        }
        repeated = [run for kind, runs in by_kind.items() if kind not in HEURISTICS for run in runs]
        noise = seed_noise(*_arrays(repeated)) if repeated else None
        candidates = [row for kind, row in rows.items() if kind.startswith("candidate")]
        best, is_better = dict.fromkeys(self._template.names, round(1 / len(self._template.names), 4)), False
        message = "Too many pilots have failed to tell any blend from uniform. The config keeps uniform weights."
        if candidates and "uniform" in rows and noise is not None:
            winner, uniform = max(candidates, key=lambda row: row["score"]), rows["uniform"]
            critical = stats.t.ppf(1 - FALSE_ALARMS / len(candidates), len(repeated) - len(candidates) - 1)
            gain = winner["score"] - uniform["score"]
            margin = critical * noise * (1 / winner["runs"] + 1 / uniform["runs"]) ** 0.5
            is_better = bool(gain > margin)
            best = winner["weights"] if is_better else best
            figures = f"{gain:+.3f} on validation, where seed noise explains up to {margin:.3f}"
            message = (
                f"{winner['kind'].capitalize()} beats uniform: {figures}."
                if is_better
                else f"No blend is distinguishable from uniform, which the config keeps. The best has {figures}."
            )
        pilots, config = [*first, *later], str(self.folder / "best.yaml")
        fit_message = "" if fit.verdict == "better" else f"Of the fit to the first pilots: {fit.message}"
        compared, steps = list(rows.values()), len(pilots) * self._template.last_step
        return SearchResult(
            best, is_better, message, config, fit_message, fit.cv_error, noise, compared, pilots, self._failed, steps
        )

    def _write(self, result: SearchResult, first: list[Scored], fit: Fit) -> None:
        config = yaml.safe_dump(self._template.ready(result.best), sort_keys=False)
        Ledger.within(self.folder).write(Path(result.config), config)
        files.write_versioned(self.folder / "result.json", dataclasses.asdict(result))
        weights, _ = _arrays(result.pilots)
        by_target = {
            name: effects(weights, np.array([run.targets[name] for run in result.pilots])).tolist()
            for name in self._template.targets
        }
        notes = [result.message, *filter(None, [result.fit_message])]
        notes += [f"Pilot {name} failed: {reason}" for name, reason in result.failed.items()]
        measured = [run.score for run in first]
        fit = dataclasses.replace(fit, best=result.best, seed_noise=result.seed_noise)
        write_mixture_report(self.folder / "report.html", fit, measured, by_target, notes, result.compared)


def _arrays(runs: list[Scored]) -> tuple[Array, Array]:
    weights = np.array([list(run.weights.values()) for run in runs])
    return weights / weights.sum(1, keepdims=True), np.array([run.score for run in runs])
