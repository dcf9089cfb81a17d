"""The training loop: stages, steps, evaluations and checkpoints, resumable between any two."""

import signal
from pathlib import Path

from accelerate import Accelerator
from accelerate.utils import gather_object

from mmrl.config.plan import Plan
from mmrl.console import progress_bar, say
from mmrl.models.policy import Policy
from mmrl.training.checkpoints import Checkpoint
from mmrl.training.data import TaskData, close_tasks, manifest_for
from mmrl.training.rows import Row
from mmrl.training.run_folder import RunFolder
from mmrl.training.signals import Interrupted, StopRequest
from mmrl.training.stage import Stage

TIED_STEPS_BEFORE_WARNING = 5


class Trainer:
    def __init__(self, plan: Plan, policy: Policy, run: RunFolder, accelerator: Accelerator, stop: StopRequest) -> None:
        self._plan = plan
        self._policy = policy
        self._run = run
        self._accelerator = accelerator
        self._stop = stop
        self._writes = accelerator.is_main_process
        self._tied_steps = 0
        self._warned_of_ties = False

    def train(self, data: list[list[TaskData]], resumed: Checkpoint | None) -> None:
        for index in range(resumed.stage if resumed else 0, len(self._plan.stages)):
            stage = Stage(index, self._plan.stages[index], data[index], self._policy, self._accelerator, self._run)
            steps = self._plan.steps_of(index)
            done = steps.start - 1
            if resumed and resumed.stage == index:
                stage.load(resumed.path)
                stage.mixture.drawn = list(resumed.drawn)
                done = resumed.step
                if resumed.score is None:
                    self._after_step(stage, done)
            elif index == 0:
                self._evaluate(stage, 0)

            title = f"Stage {index} ({stage.config.train.method})" if len(data) > 1 else "Training"
            with progress_bar(title, len(steps), done - steps.start + 1) as bar:
                for step in range(done + 1, steps.stop):
                    metrics = self._step(stage, step, step - steps.start)
                    bar.advance(note=_note(metrics))
                    self._after_step(stage, step)
            close_tasks(stage.data)
            del stage  # frees its optimiser before the next is built

    def _step(self, stage: Stage, step: int, steps_done: int) -> Row:
        metrics, rollouts = stage.step(step, steps_done)
        if self._writes:
            self._run.save_rollouts("step", step, rollouts)
            self._run.log_step(metrics)
        self._track(metrics)
        self._tied_steps = self._tied_steps + 1 if metrics["tied_groups"] == 1 else 0
        if self._tied_steps == TIED_STEPS_BEFORE_WARNING and not self._warned_of_ties:
            self._warned_of_ties = True
            say(
                f"Warning: every group has tied for {self._tied_steps} steps, so the rewards teach nothing. If all are "
                "wrong, start with a stage of method sft; else raise rollout.temperature or use harder samples."
            )
        return metrics

    def _after_step(self, stage: Stage, step: int) -> None:
        """Evaluate and save where due, and stop if asked to."""
        train = stage.config.train
        last = step == self._plan.steps_of(stage.index)[-1]
        evaluation_due = last or (train.eval_every is not None and step % train.eval_every == 0)
        score = self._evaluate(stage, step) if evaluation_due else None
        stopping = max(gather_object([self._stop.signal_number]))
        if self._writes:
            best = self._run.checkpoints.best() if score is not None else None
            is_best = score is not None and (best is None or (stage.index, score) > (best.stage, best.score))
            if last or stopping or is_best or step % train.save_every == 0:
                self._save(stage, step, score)
        if stopping:
            self._accelerator.wait_for_everyone()
            raise Interrupted(f"Stopped and saved at step {step}. The same command resumes.", stopping)

    def _evaluate(self, stage: Stage, step: int) -> float | None:
        if not any(entry.eval for entry in stage.data):
            return None
        if (evaluation := stage.evaluate(self._stop)) is None:
            if step == 0:
                raise Interrupted("Stopped before the first step.", self._stop.signal_number or signal.SIGTERM)
            return None
        metrics, rows = evaluation
        if self._writes:
            self._run.save_rollouts("eval", step, rows)
            self._run.log_evaluation(stage.label(step) | metrics)
        self._track(stage.label(step) | metrics)
        say(f"Step {step}: " + ", ".join(f"{key.removeprefix('eval/')} {value:.3f}" for key, value in metrics.items()))
        return stage.score(metrics)

    def _save(self, stage: Stage, step: int, score: float | None) -> None:
        def write(folder: Path) -> None:
            self._policy.save(folder, manifest_for(stage.config, stage.data, step))
            stage.save(folder)

        self._run.checkpoints.save(step, stage.index, stage.mixture.drawn, score, write)
        self._run.checkpoints.prune(stage.config.train.keep_checkpoints)

    def _track(self, metrics: Row) -> None:
        numbers = {key: value for key, value in metrics.items() if isinstance(value, int | float) and key != "step"}
        self._accelerator.log(numbers, step=metrics["step"])


def _note(metrics: Row) -> str:
    if metrics["completion_tokens"] and metrics["reward"] is not None:
        return f"reward {metrics['reward']:.3f}"
    return f"loss {metrics['loss']:.3f}"
