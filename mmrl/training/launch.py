"""Setting a run up, and winding it down."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import torch
from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from accelerate.utils import InitProcessGroupKwargs, gather_object

from mmrl.config.plan import Plan
from mmrl.console import say
from mmrl.errors import UserError, suggestion
from mmrl.models.loading import choose_device, load_policy
from mmrl.rollout.environment import InteractiveTask
from mmrl.training.data import close_tasks, fingerprints
from mmrl.training.preparation import prepare
from mmrl.training.result import TrainingResult
from mmrl.training.run_folder import RunFolder
from mmrl.training.signals import stop_on_signal
from mmrl.training.trainer import Trainer

Result = TypeVar("Result")


def run_training(plan: Plan) -> TrainingResult:
    first, run = plan.stages[0], RunFolder(plan.output)
    check_trackers(first.trackers)
    on_cpu = choose_device(first.model).type == "cpu"
    # The others wait while the main process checks a large dataset's images for the first time.
    patience = InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=6))
    accelerator = Accelerator(
        cpu=on_cpu, log_with=first.trackers or None, project_dir=plan.output, kwargs_handlers=[patience]
    )
    with ExitStack() as held:
        _on_main(accelerator, lambda: held.enter_context(run.locked()))
        _on_main(accelerator, lambda: run.check_config(plan))
        prepared = _on_main(accelerator, lambda: prepare(plan, run.generated, run.views))
        data, family = prepared or prepare(plan, run.generated, run.views)
        held.callback(close_tasks, [entry for entries in data for entry in entries])
        _on_main(accelerator, lambda: run.begin(plan, fingerprints(plan, data)))

        resumed = run.checkpoints.latest()
        if resumed:
            say(f"Resuming {run.path} after step {resumed.step} of {plan.total_steps}.")
        torch.manual_seed(first.seed)  # LoRA's first weights; everything later has its own stream
        policy = load_policy(
            plan.model,
            first.media,
            family=family,
            device=accelerator.device,
            for_training=True,
            checkpoint=resumed.path if resumed else None,
        )
        accelerator.init_trackers("mmrl")
        held.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
        with stop_on_signal() as stop:
            Trainer(plan, policy, run, accelerator, stop).train(data, resumed)
            _on_main(accelerator, run.write_final)
    example = next(((entry.rubric.settings.task, entry.eval_source) for entry in data[-1] if entry.eval_source), None)
    interactive = (e.rubric.settings.task for e in data[-1] if isinstance(e.rubric.task, InteractiveTask))
    return TrainingResult(Path(plan.output), run.metrics(), first.model.name, example, next(interactive, None))


def check_trackers(names: list[str]) -> None:
    """accelerate passes over a tracker that is not installed."""
    available = {str(tracker) for tracker in get_available_trackers()}
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise UserError(f"trackers: unknown tracker '{name}'. {suggestion(name, LOGGER_TYPE_TO_CLASS)}")
        if name not in available:
            raise UserError(f"trackers: {name} is not installed. Install it with: pip install {name}")


def _on_main(accelerator: Accelerator, action: Callable[[], Result]) -> Result | None:
    """Run on the main process while the others wait, and let all of them fail if it finds a mistake."""
    result, problem = None, None
    if accelerator.is_main_process:
        try:
            result = action()
        except UserError as error:
            problem = str(error)
    if problem := gather_object([problem])[0]:
        raise UserError(problem)
    return result
