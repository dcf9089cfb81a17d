"""Loading a plan's data and checking it against the model, before any weights are read."""

from pathlib import Path
from typing import NamedTuple

import torch

from mmrl.config.plan import Plan
from mmrl.config.schema import Config, ModelSettings
from mmrl.console import say
from mmrl.errors import UserError
from mmrl.media.geometry import Size
from mmrl.models import cuda
from mmrl.models.family import Family
from mmrl.models.loading import load_family
from mmrl.models.manifest import manifest_of
from mmrl.objectives.objective import build_objective
from mmrl.parallel.world import World
from mmrl.records.sample import Sample
from mmrl.rollout.answer_lengths import AnswerLengths
from mmrl.rollout.checks import check_demonstrations, check_samples
from mmrl.rollout.engines import EXTERNAL_ENGINES
from mmrl.rollout.harness import Harness
from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.spy_game import SpyGame
from mmrl.training.collect.prompts import arms_of
from mmrl.training.data import TaskData, load_plan_data, with_epochs_as_steps
from mmrl.training.defaults import with_default_method, with_imitation_rates
from mmrl.training.fitting import check_fit, needs_shards
from mmrl.training.method import build_parts

SAMPLES_MEASURED = 10_000


class Prepared(NamedTuple):
    plan: Plan  # with its stages, and their steps, rates and token limits, settled
    data: list[list[TaskData]]  # by stage
    family: Family
    warnings: list[str]


def prepare(plan: Plan, generated: Path, views: Path, may_add_stage: bool = False) -> Prepared:
    """Load each stage's data and the model's family, and check that every prompt and answer fits."""
    if engine := EXTERNAL_ENGINES.get(plan.stages[0].rollout.engine):
        engine.check_settings(plan.stages[0].rollout)
    data, family = load_plan_data(plan, generated), load_family(_as_begun(plan), plan.stages[0].media)
    plan, warnings = with_imitation_rates(with_epochs_as_steps(plan, data), family), []
    if may_add_stage and plan.leaves_method_open:
        plan = with_default_method(plan, data[0], family, RunFolder(plan.output).trained_stages())
        data *= len(plan.stages)
    for entry in (entry for entries in data for entry in entries):
        entry.rubric.functions.use_tokenizer(family.chat.tokenizer)
        entry.rubric.functions.state.max_steps = plan.total_steps
    for index, entries in enumerate(data):
        config = plan.stages[index]
        if config.train.imitates and not config.rollout.tools and any(s.rollout.tools for s in plan.stages[index:]):
            _check_no_calls_are_dropped(entries)
        family.limit_media(config.media)
        lengths = [
            AnswerLengths(family, rubric, dataset.samples, bool(config.train.objective.preference))
            for entry in entries
            for rubric, dataset in (
                (entry.rubric, entry.train),
                (entry.other_style, entry.train),
                (entry.rubric, entry.eval),
            )
            if rubric and dataset
        ]
        if config.rollout.fits_length:
            usual = config.rollout.max_new_tokens
            if (fitted := max(answers.fitted_limit(usual) for answers in lengths)) > usual:
                say(f"rollout.max_new_tokens is {fitted}, to leave room for the longest right answer.")
            plan = plan.with_lengths({index: fitted})
            config = plan.stages[index]
        # Only now, as a test set takes no part in choosing the limit.
        lengths += [AnswerLengths(family, entry.rubric, entry.test.samples) for entry in entries if entry.test]
        warnings += [
            w for answers in lengths for w in answers.warnings(config.rollout.max_new_tokens, "rollout.max_new_tokens")
        ]
        if engine:
            engine.check_family(family)
        harness = stage_harness(family, config, views)
        _check_settings_apply(config, harness, entries)
        build_objective(config)
        arms_of(config, [entry.train.samples for entry in entries])
        for entry in entries:
            for held_out in filter(None, (entry.eval, entry.test)):
                check_samples(Harness(family, config.rollout, "eval", views), entry.rubric, held_out.samples)
            if entry.trusted:
                check_samples(harness, entry.rubric, entry.trusted)
                check_demonstrations(harness, entry.rubric, entry.trusted)
            for rubric in filter(None, (entry.rubric, entry.other_style)):
                check_samples(harness, rubric, entry.train.samples)
                if config.train.imitates or config.train.objective.trains_on_gold:
                    check_demonstrations(harness, rubric, entry.train.samples)
    return Prepared(plan, data, family, list(dict.fromkeys(warnings)))


def _as_begun(plan: Plan) -> ModelSettings:
    """A run goes on in the coordinates that it began with, also if its family's default has changed since."""
    latest = RunFolder(plan.output).checkpoints.latest()
    coords = plan.model.coords or (manifest_of(str(latest.path)).coords if latest else None)
    return plan.model.model_copy(update={"coords": coords})


def check_sharding(plan: Plan, family: Family) -> None:
    if plan.model.load_in_4bit:
        raise UserError("parallel: fsdp cannot shard 4-bit weights. Choose it or model.load_in_4bit.")


def check_memory(prepared: Prepared, device: torch.device, world: World, views: Path, wants_shards: bool) -> bool:
    """Whether to shard: as asked, or else if a whole copy of the model would leave a GPU too little room."""
    plan, data, family, _ = prepared
    if device.type != "cuda":
        return wants_shards
    free, prompts = min(world.gather(cuda.free_bytes(device))), []
    for config, entries in zip(plan.stages, data, strict=True):
        family.limit_media(config.media)
        prompts.append(longest_prompt(stage_harness(family, config, views), entries))
    stages = list(zip(plan.stages, prompts, strict=True))
    is_too_large = (needs_shards(config, family, device, tokens, world.size, free) for config, tokens in stages)
    if world.size > 1 and not wants_shards and any(is_too_large):
        say("The model is sharded (parallel: fsdp), as a whole copy would leave each GPU too little room.")
        wants_shards = True
    for config, tokens in stages:
        chosen = config.model_copy(update={"parallel": "fsdp"}) if wants_shards else config
        check_fit(chosen, family, device, tokens, world.size, free)
    return wants_shards


def longest_prompt(harness: Harness, entries: list[TaskData]) -> int:
    return max(_prompt_length(harness, entry) for entry in entries if entry.train.samples)


def stage_harness(family: Family, config: Config, views: Path) -> Harness:
    return Harness(family, config.rollout, "imitate" if config.train.imitates else "train", views)


def _prompt_length(harness: Harness, entry: TaskData) -> int:
    """Of the sample that shows the most. A live task's is not opened for this."""

    def shown(sample: Sample) -> tuple[int, int]:
        return sum(harness.family.image_token_count(i.size) for i in sample.images if i.size), len(sample.question)

    sample = max(entry.train.samples[:SAMPLES_MEASURED], key=shown)
    if entry.rubric.task.interactive:
        return max(shown(sample)[0], harness.family.image_token_count(Size(800, 600)))
    return len(harness.prompt(entry.rubric, sample).ids)


def _check_no_calls_are_dropped(entries: list[TaskData]) -> None:
    """Such a cold start would teach the model not to use the tools that it gets later."""
    if sample := next((s for entry in entries for s in entry.train.samples if "tool_calls" in s.extra), None):
        raise UserError(
            f"{sample.where}: has tool_calls, but the stage of sft has no tools, though a later one has. "
            "Set rollout.tools and rollout.max_turns for all stages."
        )


def _check_settings_apply(config: Config, harness: Harness, entries: list[TaskData]) -> None:
    """A setting that no sample can use would be ignored in silence."""
    for name in harness.tools:
        if not any(name in harness.tools_for(e.rubric, sample) for e in entries for sample in e.train.samples):
            raise UserError(f"rollout.tools: tool {name} applies to no training sample")
    if config.rollout.window and not any(entry.rubric.task.interactive for entry in entries):
        raise UserError("rollout.window needs a task with an environment, such as gym, web or navigation")
    for entry in (entry for entry in entries if isinstance(entry.rubric.task, SpyGame)):
        sides = [entry.eval, entry.test, None if getattr(config.train.objective, "self_play", None) else entry.train]
        if bare := next((own for side in sides if side for own in side.samples if own.answer is None), None):
            advice = "Only method vision-zero trains on bare pictures, and evaluation needs scripted games."
            raise UserError(f"{bare.where}: has no answer. {advice}")
    by_failure = config.mixture.bandit and config.mixture.bandit.signal == "failure"
    if by_failure or any(part.tells_successes for part in build_parts(config)):
        for entry in (entry for entry in entries if entry.train.samples and not entry.rubric.task.is_bounded):
            advice = "Set the task's option scoring: success, or a return_scale that brings a success to about 1."
            raise UserError(
                f"{entry.name}: method {config.train.method} tells successes by a reward from 0 to 1. {advice}"
            )
    for part in build_parts(config):
        part.check_data(config, entries, harness)
