"""Setting a run up, and winding it down."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from mmrl.config.device import likely_device
from mmrl.config.given import is_data_name, is_given
from mmrl.config.plan import Plan
from mmrl.console import say, working
from mmrl.errors import RunError, UserError, suggestion
from mmrl.judge.judge import Judge
from mmrl.models import cuda
from mmrl.models.family import Family
from mmrl.models.fsdp import shard
from mmrl.models.loading import choose_device, load_policy
from mmrl.models.policy import Policy
from mmrl.parallel.world import joined, launcher_shards
from mmrl.report.run import write_run_report
from mmrl.rollout.engines import EXTERNAL_ENGINES
from mmrl.rollout.local import local_sampler
from mmrl.rollout.replica import ReplicaSampler
from mmrl.rollout.sampler import Sampler
from mmrl.runs.diagnoses import diagnose
from mmrl.runs.model_card import figures_of, write_final_card
from mmrl.runs.run_folder import Fingerprints, RunFolder
from mmrl.runs.stored_run import StoredRun
from mmrl.stats.scores import Gain, Scores
from mmrl.training.context import RunContext
from mmrl.training.data import TaskData, close_tasks, data_record
from mmrl.training.held_out import held_out_gains, score_again, test_scores
from mmrl.training.method import build_parts
from mmrl.training.preflight import check_memory, check_sharding, prepare
from mmrl.training.result import TrainingResult
from mmrl.training.signals import stop_on_signal
from mmrl.training.teacher import Teacher
from mmrl.training.trainer import Callback, Track, Trainer

WEIGHT_STEPS_WORTH_COMPILING = 3e11  # 100 steps of a 3B model


def run_training(plan: Plan, accept_edits: bool = False, callbacks: Sequence[Callback] = ()) -> TrainingResult:
    first, run = plan.stages[0], RunFolder(plan.output)
    check_trackers(first.trackers)
    wants_shards = launcher_shards() or first.parallel == "fsdp"
    with ExitStack() as held:
        world, device, watchdog = held.enter_context(joined(choose_device(first.model)))
        if device.type != likely_device(first.model.device):
            say(
                "Warning: PyTorch sees no GPU, so this runs on the CPU." if device.type == "cpu" else "It runs on cuda."
            )
        world.on_main(lambda: held.enter_context(run.locked()))
        plan = run.with_stored_choices(plan)
        world.on_main(lambda: run.check_config(plan, accept_edits))
        with working("Checking the data and the model"):
            preparing = partial(prepare, plan, run.generated, run.views, may_add_stage=True)
            prepared = world.on_main(preparing)
            plan, data, family, warnings = prepared = prepared or preparing()
        world.on_main(lambda: run.check_config(plan, accept_edits))  # with every choice made
        for warning in warnings:
            say(f"Warning: {warning}")
        held.callback(close_tasks, [entry for entries in data for entry in entries])
        if wants_shards:
            check_sharding(plan, family)
        teacher = _teacher(plan, run, device)  # first, so that only what it leaves counts as free
        wants_shards = check_memory(prepared, device, world, run.views, wants_shards)
        judge = _judge(plan, run)
        if judge:
            world.on_main(judge.check)
        fingerprints = data_record(plan, data)
        ours = fingerprints, [entry.test.fingerprint() for entry in data[-1] if entry.test]
        if any(theirs != ours for theirs in world.gather(ours)):
            raise UserError(
                "the processes have different data. If the program shuffles or splits it, give that a seed."
            )
        world.on_main(lambda: _begin(run, plan, data, family, fingerprints, accept_edits))

        resumed = run.checkpoints.latest()
        if resumed:
            say(f"Resuming {run.path} after step {resumed.step} of {plan.total_steps}.")
        sharded = wants_shards and world.size > 1
        if device.type == "cuda" and not first.rollout.takes_turns_on_device:  # vLLM's sleep needs its own allocator
            cuda.let_memory_grow()
        torch.manual_seed(first.seed)  # LoRA's first weights; everything later has its own stream
        policy = load_policy(
            plan.model,
            first.media,
            family=family,
            device=device,
            for_training=True,
            on_host=sharded,
            checkpoint=resumed.path if resumed else None,
        )
        policy.keep_features_on_disk()
        if plan.model.compile is None:
            policy.kernels.compiled = _repays_compiling(policy, plan.total_steps - (resumed.step if resumed else 0))
        sampler: Sampler | None = None
        if first.rollout.engine_traits.runs_policy:
            needs_own_weights = sharded or any(stage.staleness for stage in plan.stages)
            sampler = ReplicaSampler(policy) if needs_own_weights else local_sampler(policy)
        if sharded:
            shard(policy)
        sampling_world = world.new_group()
        sampler = sampler or held.enter_context(
            EXTERNAL_ENGINES[first.rollout.engine].training_sampler(
                plan, policy, world, sampling_world, run.engine, watchdog
            )
        )
        track = held.enter_context(_tracking(plan, device))
        with stop_on_signal(is_alone=world.size == 1) as stop, _explaining_memory():
            Trainer(
                plan, RunContext(policy, sampler, world, sampling_world, run, judge, teacher), track, stop, callbacks
            ).train(data, resumed)
            world.on_main(run.write_final)
            world.on_main(lambda: run.prune(plan.stages[-1].train.keep_checkpoints))
        gains = world.gather(world.on_main(lambda: held_out_gains(plan, data, family, run)))[0] or []
        tests = world.gather(world.on_main(lambda: test_scores(plan, data[-1], family, run)))[0] or {}
        world.on_main(lambda: _write_up(run, gains, tests))
    named = ((entry.rubric.settings.task, entry.eval_source) for entry in data[-1])
    example = next(((task, source) for task, source in named if source and not source.files), None)  # it has no option
    interactive = (e.rubric.settings.task for e in data[-1] if e.rubric.task.interactive)
    metrics = run.metrics()
    faults = list(map(str, diagnose(metrics, plan.stages, len(plan.stages) - 1)))
    paths = (
        source.path
        for dataset in plan.stages[-1].data
        for source in (dataset.train, dataset.eval, dataset.test)
        if source
    )
    is_from_python = any(map(is_data_name, paths)) or any(
        is_given(d.task) or d.reward_functions for d in plan.stages[-1].data
    )
    return TrainingResult(
        Path(plan.output),
        metrics,
        first.model.name,
        example,
        next(interactive, None),
        faults,
        gains,
        is_from_python,
        tests,
    )


def _write_up(run: RunFolder, gains: Sequence[Gain], tests: Mapping[str, Scores]) -> None:
    since_earliest = {gain.dataset: gain.scores for gain in reversed(gains)}
    figures = [row for name in reversed(since_earliest) for row in figures_of(name, "eval", since_earliest[name])]
    write_final_card(run, figures + [row for name in tests for row in figures_of(name, "test", tests[name])])
    write_run_report(StoredRun(run.path), gains, tests)


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        advice = "the GPU ran out of memory. Lower rollout.batch_size or media.max_pixels, or stop what else uses it."
        raise RunError(" ".join([advice, *getattr(error, "__notes__", ())])) from error


def _repays_compiling(policy: Policy, steps: int) -> bool:
    weights = sum(weight.numel() for weight in policy.model.parameters())
    return policy.kernels.flash and weights * steps >= WEIGHT_STEPS_WORTH_COMPILING


def _begin(
    run: RunFolder,
    plan: Plan,
    data: list[list[TaskData]],
    family: Family,
    fingerprints: Fingerprints,
    accept_edits: bool,
) -> None:
    run.check_data(fingerprints, accept_edits)
    if run.edited_code(plan):  # before the edit is recorded, so that a crash cannot leave two kinds of score
        score_again(plan, data, family, run)
    run.begin(plan, fingerprints)


def _judge(plan: Plan, run: RunFolder) -> Judge | None:
    if (settings := plan.stages[0].judge) is None:
        return None
    if not any(part.needs_judge for stage in plan.stages for part in build_parts(stage)):  # fine, in a comparison
        say("The judge is not asked, as no stage has a reward that needs one.")
        return None
    return Judge(settings, plan.stages[-1].media, run.judge)


def _teacher(plan: Plan, run: RunFolder, device: torch.device) -> Teacher | None:
    if any(part.needs_teacher for stage in plan.stages for part in build_parts(stage)):
        return Teacher(plan, device, run.views)
    if plan.stages[0].teacher:  # fine, in a comparison
        say("The teacher is not asked, as no stage distils.")
    return None


def check_trackers(names: list[str]) -> None:
    """accelerate passes over a tracker that is not installed."""
    available = {str(tracker) for tracker in get_available_trackers()}
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise UserError(f"trackers: unknown tracker '{name}'. {suggestion(name, LOGGER_TYPE_TO_CLASS)}")
        if name not in available:
            raise UserError(f"trackers: {name} is not installed. Install it with: pip install {name}")


@contextmanager
def _tracking(plan: Plan, device: torch.device) -> Iterator[Track]:
    if not (names := plan.stages[0].trackers):
        yield lambda numbers, step: None
        return
    accelerator = Accelerator(cpu=device.type == "cpu", log_with=names, project_dir=plan.output)
    accelerator.init_trackers("mmrl")
    try:
        yield accelerator.log
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
