"""From the user's config to the configs of a search's cold start and pilots, and to the one that it recommends."""

import re
from pathlib import Path
from typing import Any

from mmrl.config.plan import Plan
from mmrl.config.schema import Config, Source
from mmrl.errors import UserError, suggestion
from mmrl.training.data import on_disk

TEST_DATA = re.compile(r"(^|[^a-z])test(a|b|set|mini|dev|ing)?($|[^a-z])", re.IGNORECASE)
MAX_DATASETS = 30


class Template:
    """The last stage's weights are searched. The stages before it are trained once, for all pilots."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan = plan
        self.stage = stage = plan.stages[-1]
        self._folder = folder.absolute()
        self.datasets = datasets = dict(zip(stage.dataset_names, stage.data, strict=True))
        self.names = [name for name, own in datasets.items() if own.weight]
        evaluated = {name: own.eval for name, own in datasets.items() if own.eval}
        self.targets = plan.search.targets or dict.fromkeys(evaluated, 1.0)
        if not 2 <= len(self.names) <= MAX_DATASETS:
            raise UserError(f"a search needs 2 to {MAX_DATASETS} datasets with a weight above 0, not {len(self.names)}")
        if not any(self.targets.values()):
            raise UserError("a search needs validation data: give at least one dataset an eval")
        for name in self.targets:
            if name not in evaluated:
                raise UserError(f"search.targets: '{name}' is no dataset with an eval. {suggestion(name, evaluated)}")
            _refuse_test_data(name, evaluated[name])
        # An adapter with layers that only an earlier stage trains cannot be loaded for the last stage alone.
        self.shares_start = len(plan.stages) > 1 and not (stage.model.lora and plan.model != stage.model)
        self.steps = plan.search.steps or stage.train.steps
        self.last_step = self.steps + (0 if self.shares_start else plan.total_steps - stage.train.steps)

    def cold_start(self) -> dict[str, Any]:
        return Plan(tuple(map(self._with_written_data, self.plan.stages[:-1]))).resolved()

    def pilot(self, weights: dict[str, float], seed: int, start: Path) -> dict[str, Any]:
        last = self._with_weights(self._with_written_data(self.stage), weights)
        warmup = last.train.warmup_steps * self.steps // last.train.steps
        train = last.train.model_copy(update={"steps": self.steps, "warmup_steps": warmup, "eval_every": None})
        last = last.model_copy(update={"train": train})
        if self.shares_start:
            stages = [last.model_copy(update={"model": last.model.model_copy(update={"name": str(start)})})]
        else:
            stages = [*map(self._with_written_data, self.plan.stages[:-1]), last]
        return Plan(tuple(stage.model_copy(update={"seed": seed, "trackers": []}) for stage in stages)).resolved()

    def ready(self, weights: dict[str, float]) -> dict[str, Any]:
        stages = (*self.plan.stages[:-1], self._with_weights(self.stage, weights))
        return Plan(stages).resolved() | {"output": str(self._folder / "run")}

    def _with_weights(self, stage: Config, weights: dict[str, float]) -> Config:
        named = zip(stage.dataset_names, stage.data, strict=True)
        return stage.model_copy(
            update={"data": [d.model_copy(update={"weight": weights.get(n, 0.0)}) for n, d in named]}
        )

    def _with_written_data(self, stage: Config) -> Config:
        """Generated data follows the seed, which differs between pilots."""
        data = []
        for name, own in zip(stage.dataset_names, stage.data, strict=True):
            sources = {side: source for side in ("train", "eval") if (source := getattr(own, side)) and source.generate}
            written = {side: on_disk(own, name, side, stage.seed, self._folder / "data") for side in sources}
            data.append(own.model_copy(update=written))
        return stage.model_copy(update={"data": data})


def _refuse_test_data(name: str, source: Source) -> None:
    said = source.split or Path(source.path or "").stem
    if TEST_DATA.search(said) and not source.holdout:
        raise UserError(
            f"dataset {name}: its eval ({said}) looks like test data, which must take no part in choosing a blend. "
            "Use a validation split or a holdout."
        )
