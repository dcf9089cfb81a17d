"""Everything that can be checked without the weights, and a look at what the model will be asked."""

import itertools
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from mmrl.config.plan import Plan
from mmrl.media.frame_cache import frames_kept_in
from mmrl.models.loading import check_4bit, choose_device, meta_model
from mmrl.records.sample import Sample
from mmrl.rollout.harness import Harness
from mmrl.rollout.loop import reply_ids
from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.pairs import pair_of
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.transcript import Exchange, Transcript
from mmrl.training import memory
from mmrl.training.data import TaskData, data_record
from mmrl.training.launch import check_trackers
from mmrl.training.preflight import check_sharding, longest_prompt, prepare, stage_harness


def describe_plan(plan: Plan, accept_edits: bool = False) -> str:
    first = plan.stages[0]
    check_trackers(first.trackers)
    device = choose_device(first.model)
    run = RunFolder(plan.output)
    plan = run.with_stored_choices(plan)
    run.check_config(plan, accept_edits)
    with tempfile.TemporaryDirectory() as generated, ExitStack() as scratch:
        plan, data, family, warnings = prepare(plan, Path(generated), Path(generated), may_add_stage=True)
        run.check_config(plan, accept_edits)  # with every choice made
        scratch.enter_context(frames_kept_in(Path(generated)))
        run.check_data(data_record(plan, data), accept_edits)
        if first.parallel == "fsdp":
            check_sharding(plan, family)
        check_4bit(plan.model)
        model = meta_model(plan.model, family)
        lines = [f"{first.model.name} on {device}, with coordinates in {family.dialect.coords}. Output: {plan.output}"]
        shown: list[TaskData] = []
        for index, (config, entries) in enumerate(zip(plan.stages, data, strict=True)):
            family.limit_media(config.media)
            harness = stage_harness(family, config, Path(generated))
            lines.append(f"\nStage {index}: {config.train.steps} steps of {config.train.method}")
            for entry in entries:
                held_out = len(_eval_samples(entry))
                test = f", {len(entry.test.samples)} test" if entry.test else ""
                lines.append(f"Dataset {entry.name}: {len(entry.train.samples)} train, {held_out} eval{test}")
                if not any(entry is earlier for earlier in shown):
                    for rubric in filter(None, (entry.rubric, entry.other_style)):
                        sample, *_ = entry.train.samples[:1] or _eval_samples(entry) or _eval_samples(entry.tested)
                        compares = bool(config.train.objective.preference and entry.train.samples)
                        lines += _example(harness, rubric, sample, compares)
                    shown.append(entry)
            lines += memory.describe(model, config, device, longest_prompt(harness, entries))
    verdict = [f"Warning: {warning}" for warning in warnings] or ["The config and its data are valid."]
    return "\n".join([*lines, "", *verdict])


def _eval_samples(entry: TaskData) -> list[Sample]:
    return entry.eval.samples if entry.eval else []


def _example(harness: Harness, rubric: Rubric, sample: Sample, compares: bool) -> list[str]:
    family = harness.family
    with closing(rubric.task):
        prompt = harness.prompt(rubric, harness.opened(rubric, sample))
    ids = prompt.ids
    text = ""
    for is_media, run in itertools.groupby(ids, set(family.chat.media_ids).__contains__):
        tokens = list(run)
        text += (
            f"[{'video' if sample.video else 'image'}: {len(tokens)} tokens]"
            if is_media
            else family.chat.tokenizer.decode(tokens)
        )
    lines = [f"Prompt of sample {sample.id} ({len(ids)} tokens):", *(f"    {line}" for line in text.splitlines())]
    if rubric.task.interactive and harness.purpose != "imitate":
        return lines
    if compares:
        chosen, rejected = pair_of(rubric, sample, family.view_of(sample))
        return [*lines, f"Chosen: {chosen}", f"Rejected: {rejected}"]
    if harness.purpose == "imitate":
        transcript = harness.demonstration(rubric, sample, prompt).transcript
    else:
        text = "" if sample.answer is None else rubric.reference(sample, family.view_of(sample))
        said = reply_ids(family, text, prompt.thinks)
        transcript = Transcript([Exchange(family.chat.styled(prompt.thinks).decode(said))], sampled_ids=said)
    lines += [f"Turn {number}: {exchange.response}" for number, exchange in enumerate(transcript.exchanges[:-1], 1)]
    (grade,) = harness.grade(rubric, [sample], [transcript])
    names = rubric.functions.names if rubric.is_open else grade.terms
    terms = ", ".join(f"{name} {_number(grade.terms[name])} x {rubric.weights[name]:g}" for name in names)
    return [
        *lines,
        "An empty answer" if sample.answer is None else f"Reference answer: {transcript.response.strip()}",
        f"Its reward: {_number(grade.reward)} ({terms})",
    ]


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"
