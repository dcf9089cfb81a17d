"""Everything that can be checked without the weights, and a look at what the model will be asked."""

import itertools
import tempfile
from pathlib import Path

from mmrl.config.plan import Plan
from mmrl.models.family import Family
from mmrl.models.loading import check_architecture, choose_device
from mmrl.rollout.prompts import build_prompt
from mmrl.training.data import TaskData, fingerprints
from mmrl.training.launch import check_trackers, prepare
from mmrl.training.run_folder import RunFolder


def describe_plan(plan: Plan) -> str:
    first = plan.stages[0]
    check_trackers(first.trackers)
    device = choose_device(first.model)
    run = RunFolder(plan.output)
    run.check_config(plan)
    with tempfile.TemporaryDirectory() as generated:
        data, family = prepare(plan, Path(generated))
        run.check_data(fingerprints(data))
        check_architecture(plan.model, family)
        lines = [f"{first.model.name} on {device}, with coordinates in {family.dialect.coords}. Output: {plan.output}"]
        shown: list[TaskData] = []
        for index, (config, entries) in enumerate(zip(plan.stages, data, strict=True)):
            family.limit_pixels(config.media.max_pixels)
            lines.append(f"\nStage {index}: {config.train.steps} steps of {config.train.method}")
            for entry in entries:
                held_out = len(entry.eval.samples) if entry.eval else 0
                lines.append(f"Dataset {entry.name}: {len(entry.train.samples)} train, {held_out} eval")
                if not any(entry is earlier for earlier in shown):
                    lines += _example(family, entry)
                    shown.append(entry)
    return "\n".join([*lines, "\nThe config and its data are valid."])


def _example(family: Family, entry: TaskData) -> list[str]:
    sample = entry.train.samples[0]
    ids, view = build_prompt(family, entry.rubric, sample).ids, family.view(sample.size)
    text = ""
    for is_media, run in itertools.groupby(ids, set(family.chat.media_ids).__contains__):
        tokens = list(run)
        text += f"[image: {len(tokens)} tokens]" if is_media else family.chat.tokenizer.decode(tokens)
    reference = entry.rubric.reference(sample, view)
    grade = entry.rubric.grade(reference, sample, view)
    terms = ", ".join(
        f"{name} {_number(value)} x {entry.rubric.weights[name]:g}" for name, value in grade.terms.items()
    )
    return [
        f"Prompt of sample {sample.id} ({len(ids)} tokens):",
        *(f"    {line}" for line in text.splitlines()),
        f"Reference answer: {reference}",
        f"Its reward: {_number(grade.reward)} ({terms})",
    ]


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"
