"""Asking a saved model as it was asked in training, into a file that survives an interruption."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmrl import files
from mmrl.config.schema import MediaSettings, ModelSettings, RolloutSettings, Section, Style, TaskSettings
from mmrl.config.validation import validate
from mmrl.console import progress_bar, say
from mmrl.datasets.records import jsonable
from mmrl.datasets.sample import Sample
from mmrl.errors import UserError
from mmrl.evaluation.answering import answer_batches
from mmrl.media.view import Coords
from mmrl.models.loading import load_family, load_policy, revision
from mmrl.models.manifest import Manifest, TrainedTask, model_location, read_manifest
from mmrl.rollout.local import local_sampler
from mmrl.rollout.prompts import check_prompt_lengths
from mmrl.scoring.registry import absolute_task_name
from mmrl.scoring.rubric import Rubric


class Overrides(Section):
    """What a command sets over a model's own settings."""

    style: Style | None = None
    system: str | None = None
    template: str | None = None
    coords: Coords | None = None
    max_pixels: int | None = None
    max_new_tokens: int | None = None
    batch_size: int | None = None
    device: str | None = None
    dtype: str | None = None
    trust_remote_code: bool | None = None

    def given(self, *names: str) -> dict[str, Any]:
        return self.model_dump(include=set(names), exclude_none=True)


def trained_task(manifest: Manifest, task: str) -> TrainedTask | None:
    """The model's first dataset of this task. A user's own task is known by its class, wherever its file now is."""
    return next(
        (own for own in manifest.tasks if own.settings.task.rpartition(":")[2] == task.rpartition(":")[2]), None
    )


@dataclass
class Respondent:
    """A model with everything that decides its answers. Its weights are loaded only if it has to give some."""

    model: ModelSettings
    media: MediaSettings
    rollout: RolloutSettings
    rubric: Rubric

    @classmethod
    def of(
        cls, name: str, task: str, options: Mapping[str, Any], overrides: Overrides, manifest: Manifest
    ) -> "Respondent":
        """`manifest` stands in for a model that has none."""
        name = model_location(name)
        manifest = read_manifest(name) or manifest
        trained = trained_task(manifest, task)
        settings = trained.settings.model_dump(exclude={"rewards"}) if trained else {"task_options": {}}
        settings |= {"task": task, "task_options": settings["task_options"] | dict(options)}
        as_trained = trained and overrides.style in (None, trained.settings.style)
        length = manifest.max_new_tokens if as_trained else max(manifest.max_new_tokens, Manifest().max_new_tokens)
        rollout = {"max_new_tokens": length, **overrides.given("max_new_tokens", "batch_size")}
        model = {"name": name, **overrides.given("coords", "device", "dtype", "trust_remote_code")}
        return cls(
            validate(ModelSettings, model, "options"),
            validate(MediaSettings, manifest.media.model_dump() | overrides.given("max_pixels"), "options"),
            validate(RolloutSettings, rollout, "options"),
            Rubric(validate(TaskSettings, settings | overrides.given("style", "system", "template"), "options")),
        )

    def __post_init__(self) -> None:
        self.family = load_family(self.model, self.media)

    def check(self, samples: Sequence[Sample]) -> None:
        check_prompt_lengths(self.family, self.rubric, samples, self.rollout.max_new_tokens)

    def fingerprint(self, samples: Sequence[Sample]) -> str:
        """Changes with anything that could change an answer."""
        settings = (self.model, self.media.max_pixels, self.rollout.max_new_tokens, self.rubric.settings.system)
        digest = hashlib.sha256(
            repr((revision(self.model.name), settings, absolute_task_name(self.rubric.settings.task))).encode()
        )
        for sample in samples:
            prompt = self.rubric.prompt(sample, self.family.view(sample.size))
            digest.update(repr((sample.id, prompt, [image.digest for image in sample.images])).encode())
        return digest.hexdigest()[:12]

    def respond(self, samples: Sequence[Sample], path: Path) -> list[str]:
        """The responses, going on from those already in `path`, whose name must hold the fingerprint."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"{path.parent}: cannot be written to ({error.strerror})") from None
        with FileLock(files.cache_folder() / f"{path.name}.lock"):
            rows = files.read_whole_lines(path)
            files.write_text(path, map(files.json_line, rows))
            responses = [row["response"] for row in rows]
            if responses:
                say(f"{len(responses)} of {len(samples)} answers are already in {path}.")
            if len(responses) < len(samples):
                self._answer_rest(samples, responses, path)
        return responses

    def row(self, sample: Sample, response: str) -> dict[str, Any]:
        prediction = self.rubric.parse(response, sample, self.family.view(sample.size))
        return {"id": sample.id, "response": response, "prediction": jsonable(prediction)}

    def _answer_rest(self, samples: Sequence[Sample], responses: list[str], path: Path) -> None:
        policy = load_policy(self.model, self.media, family=self.family)
        rest, limit, cut_off = samples[len(responses) :], self.rollout.max_new_tokens, 0
        batches = answer_batches(policy, local_sampler(policy), self.rubric, rest, limit, self.rollout.batch_size)
        with progress_bar(f"Asking {self.model.name}", len(samples), len(responses)) as bar:
            for batch in batches:
                asked = samples[len(responses) : len(responses) + len(batch)]
                rows = [self.row(sample, answer.text) for sample, answer in zip(asked, batch, strict=True)]
                files.append_text(path, "".join(map(files.json_line, rows)))
                responses += [answer.text for answer in batch]
                cut_off += sum(answer.truncated for answer in batch)
                bar.advance(len(batch))
        if cut_off:
            say(f"Warning: {cut_off} of {self.model.name}'s responses were cut off at --max-new-tokens {limit}.")
