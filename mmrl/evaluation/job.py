"""A dataset that has been read and checked for a model. Mistakes show here, before torch is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmrl.datasets.dataset import Dataset
from mmrl.datasets.layouts.base import Purpose
from mmrl.datasets.loading import load_for
from mmrl.datasets.reading import require_existing
from mmrl.evaluation.asking import Asking, asking_on
from mmrl.evaluation.blind import with_swapped_media
from mmrl.evaluation.overrides import Draws, Overrides
from mmrl.evaluation.whereabouts import Whereabouts
from mmrl.files import require_writable
from mmrl.records.sample import Sample
from mmrl.stats.scores import subgroups
from mmrl.stats.target import Target


@dataclass(frozen=True)
class Job:
    target: Target
    asking: Asking
    dataset: Dataset
    swapped: Sequence[Sample]  # for the blind control, if it is wanted


def prepare_jobs(
    where: Whereabouts,
    targets: Sequence[Target],
    overrides: Overrides,
    draws: Draws,
    folder: Path,
    blind: bool = False,
    purpose: Purpose = "eval",
) -> list[Job]:
    """The quick checks of all targets come before the first is read, which may take a download."""
    require_writable(folder)
    askings = [asking_on(target, where, overrides, draws) for target in targets]
    for target in targets:
        require_existing(target.source)
    jobs = []
    for target, asking in zip(targets, askings, strict=True):
        dataset = load_for(asking.rubric, target.source, purpose, asking.media.decode_seconds)
        subgroups(asking.rubric.task, dataset.samples, target.group_by)
        swapped = with_swapped_media(dataset.samples, asking.rubric.task.spatial) if blind else ()
        jobs.append(Job(target, asking, dataset, swapped))
    return jobs


def settings_of(asking: Asking, samples: Sequence[Sample]) -> dict[str, Any]:
    """Those that a score depends on, by their options' names."""
    has_videos, prompt = any(sample.video for sample in samples), asking.rubric.settings
    limits = {"max_pixels", *(("max_frames", "fps", "max_video_pixels") if has_videos else ())}
    return {
        **asking.media.model_dump(include=limits, exclude_none=True),
        "max_new_tokens": asking.rollout.max_new_tokens,
        "style": prompt.style,
        **prompt.model_dump(include={"system", "template", "task_options"}, exclude_defaults=True),
        **asking.rollout.model_dump(include={"tools", "max_turns", "window", "action_tokens"}, exclude_defaults=True),
        **asking.overrides.model_dump(include={"coords", "shuffle_frames"}, exclude_defaults=True),
        **asking.draws.model_dump(exclude_defaults=True),
    }
