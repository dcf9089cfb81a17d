"""The search by merging: one short specialist for each dataset, and blends ranked without training on them."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from mmrl import files
from mmrl.console import progress_bar
from mmrl.errors import RunError
from mmrl.mixture.merged_scores import MergedScores, Rewards
from mmrl.mixture.pilots import FAILURE_FILE, Pilot, blend
from mmrl.mixture.result import Scored, SearchResult
from mmrl.mixture.search import LATER_SEEDS, Search
from mmrl.report.mixture import write_merge_report
from mmrl.training.method import load_plan

SPECIALIST_RUNS = 2  # all specialists together take the steps of at most this many pilots
LEAST_STEPS = 4
RANKING_FILE = "ranking.json"


class MergeSearch(Search):
    method, usual_candidates, usual_repeats = "merge", 1, 2

    def first_pilots(self) -> list[Pilot]:
        """They share a seed, so that their adapters begin alike, and can be added."""
        names, whole = self._template.names, self._template.steps
        steps = min(max(SPECIALIST_RUNS * whole // max(len(names), 4), LEAST_STEPS), whole)
        alone = zip(names, np.eye(len(names)), strict=True)
        return [Pilot(f"only-{name}", blend(names, row), self._plan.stages[0].seed + 1, steps) for name, row in alone]

    def _later_pilots(self) -> list[Pilot]:
        """Each blend gets the same seeds."""
        uniform = blend(self._template.names, np.ones(len(self._template.names)))
        offers = [row["weights"] for row in self._ranking()["blends"] if row["weights"] != uniform]
        kinds = {"uniform": uniform} | {f"candidate-{n}": own for n, own in enumerate(offers[: self._candidates], 1)}
        seed = self._plan.stages[0].seed + LATER_SEEDS
        return [Pilot(kind, weights, seed + n) for kind, weights in kinds.items() for n in range(self._repeats)]

    def _report(self, later: list[Scored]) -> SearchResult:
        ranking = self._ranking()
        result = self._conclude([], later, favourite=ranking["blends"][0]["weights"])  # so few runs seldom prove a lead
        steps = sum(self._template.last_step(pilot) for pilot in self.first_pilots() if pilot.name not in self._failed)
        result = replace(result, merged=ranking["blends"], steps=result.steps + steps)
        write_merge_report(
            self.folder / "report.html", result.best, result.merged, ranking["effects"], result.notes, result.compared
        )
        return result

    def merged_scores(self) -> MergedScores:
        """After training the specialists that are missing."""
        named = zip(self._template.names, self.first_pilots(), strict=True)
        if not (trained := {name: pilot for name, pilot in named if self._finished(pilot)}):
            raise RunError(
                f"no specialist has finished. Their logs are in {self._start.parent}. "
                f"A pilot is tried again once its settings change, or its {FAILURE_FILE} is deleted."
            )
        runs = {name: self._pilots.run_of(pilot.name) for name, pilot in trained.items()}
        plan = load_plan(self._config(replace(self.first_pilots()[0], steps=None)))
        # As if each had trained for half a pilot, as it does among few datasets. Shorter steps are lost in the noise.
        reach = max(self._template.steps / 2 / (self.first_pilots()[0].steps or 1), 1)
        return MergedScores(plan, runs, self._template.targets, self.folder, reach)

    def _begin(self) -> None:
        """The specialists' weights are not kept, so other targets, or one that is tried again, need them all anew."""
        super()._begin()
        if not (path := self.folder / RANKING_FILE).exists():
            return
        if files.read_versioned(path)["targets"] != self._template.targets or self._unfinished(self.first_pilots()):
            for run in (self._pilots.run_of(pilot.name) for pilot in self.first_pilots()):
                if run.report.exists() and not run.final.exists():
                    files.remove_folder(run.path)
            path.unlink()

    def _ranking(self) -> dict[str, Any]:
        if not (path := self.folder / RANKING_FILE).exists():
            with closing(self.merged_scores()) as merged:
                files.write_versioned(path, {"targets": self._template.targets, **self._rank(merged)})
        for pilot in self.first_pilots():
            if self._finished(pilot):
                self._pilots.delete_weights(pilot.name)
        return files.read_versioned(path)

    def _rank(self, merged: MergedScores) -> dict[str, Any]:
        """From the best specialist down, each joins the blend if that clearly raises its score."""
        names, tried = self._template.names, dict[frozenset[str], Rewards]()

        def even(chosen: Collection[str]) -> dict[str, float]:
            return blend(names, np.array([name in chosen for name in names], float))

        def rewards(*chosen: str) -> Rewards:
            if (key := frozenset(chosen)) not in tried:
                tried[key] = merged.of(even(key))
                bar.advance()
            return tried[key]

        with progress_bar("Scoring merged models", 2 * len(merged.names)) as bar:
            best, *others = sorted(merged.names, key=lambda name: -rewards(name).score)
            chosen = {best}
            for name in others:
                if rewards(*chosen, name).beats(rewards(*chosen)):
                    chosen.add(name)
            rewards(*merged.names)
        in_order = sorted(tried, key=lambda key: (key != chosen, -tried[key].score))
        before = merged.of({}).means
        return {
            "blends": [{"weights": even(key), "score": tried[key].score} for key in in_order],
            "effects": {t: {name: rewards(name).means[t] - before[t] for name in merged.names} for t in before},
        }
