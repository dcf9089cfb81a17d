"""The training loop: stages, steps, evaluations and checkpoints, resumable between any two."""

import signal
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from mmrl.config.plan import Plan
from mmrl.console import progress_bar, say
from mmrl.errors import Interrupted
from mmrl.scoring.answer_row import Row
from mmrl.training.checkpoints import Checkpoint
from mmrl.training.data import TaskData, close_tasks, manifest_for
from mmrl.training.diagnoses import diagnose
from mmrl.training.rig import Rig
from mmrl.training.signals import StopRequest
from mmrl.training.stage import Stage

Track = Callable[[dict[str, float], int], None]


class Trainer:
    def __init__(self, plan: Plan, rig: Rig, track: Track, stop: StopRequest) -> None:
        self._plan = plan
        self._rig = rig
        self._run = rig.run
        self._log_to_trackers = track
        self._stop = stop
        self._writes = rig.team.is_main
        self._metrics = self._run.metrics() if self._writes else []
        self._diagnosed: set[tuple[int, str]] = set()

    def train(self, data: list[list[TaskData]], resumed: Checkpoint | None) -> None:
        for index in range(resumed.stage if resumed else 0, len(self._plan.stages)):
            self._train_stage(index, data[index], resumed if resumed and resumed.stage == index else None)
            close_tasks(data[index])

    def _train_stage(self, index: int, data: list[TaskData], resumed: Checkpoint | None) -> None:
        stage, steps = Stage(self._plan, index, data, self._rig), self._plan.steps_of(index)
        done = resumed.step if resumed else steps.start - 1
        with closing(stage.feed):
            if resumed:
                stage.resume(resumed)
                if resumed.score is None:
                    self._after_step(stage, done)
            elif index == 0:
                self._evaluate(stage, 0)

            title = f"Stage {index} ({stage.config.train.method})" if self._plan.stages[1:] else "Training"
            with progress_bar(title, len(steps), done - steps.start + 1) as bar:
                for step in range(done + 1, steps.stop):
                    bar.advance(note=_note(self._step(stage, step)))
                    self._after_step(stage, step)

    def _step(self, stage: Stage, step: int) -> Row:
        metrics, rollouts = stage.step(step)
        if self._writes:
            self._run.save_rollouts("step", step, rollouts)
            self._run.log_step(metrics)
        self._track(metrics)
        self._metrics.append(metrics)
        return metrics

    def _after_step(self, stage: Stage, step: int) -> None:
        """Evaluate and save where due, and stop if asked to."""
        train = stage.config.train
        last = step == self._plan.steps_of(stage.index)[-1]
        evaluation_due = last or (train.eval_every is not None and step % train.eval_every == 0)
        score = self._evaluate(stage, step) if evaluation_due else None
        self._diagnose(stage, step)
        best = self._run.checkpoints.best() if score is not None and self._writes else None
        is_best = self._writes and score is not None and (not best or (stage.index, score) > (best.stage, best.score))
        signals, bests = zip(*self._rig.team.gather((self._stop.signal_number, is_best)), strict=True)
        stopping = max(signals)
        if last or stopping or any(bests) or step % train.save_every == 0:
            self._save(stage, step, score)
        if stopping:
            stage.feed.settle()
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
            self._metrics = self._run.metrics()
        self._track(stage.label(step) | metrics)
        say(f"Step {step}: " + ", ".join(f"{key.removeprefix('eval/')} {value:.3f}" for key, value in metrics.items()))
        return stage.score(metrics)

    def _diagnose(self, stage: Stage, step: int) -> None:
        """Each fault is told once a stage. A long run is looked at less often."""
        if step % (1 + step // 100) == 0:
            for diagnosis in diagnose(self._metrics, self._plan.stages, stage.index):
                if (stage.index, diagnosis.name) not in self._diagnosed:
                    self._diagnosed.add((stage.index, diagnosis.name))
                    say(f"Warning at step {step}: {diagnosis}")

    def _save(self, stage: Stage, step: int, score: float | None) -> None:
        policy, checkpoints = self._rig.policy, self._run.checkpoints
        weights = policy.gathered_weights(keep=self._writes)

        def write(folder: Path) -> None:
            stage.save(folder)
            if self._writes:
                policy.save(folder, manifest_for(stage.config, stage.data, step), weights)

        checkpoints.save(step, stage.index, stage.position.mixture.drawn, score, write, self._rig.team)
        if self._writes:
            checkpoints.prune(stage.config.train.keep_checkpoints)

    def _track(self, metrics: Row) -> None:
        numbers = {key: value for key, value in metrics.items() if isinstance(value, int | float) and key != "step"}
        self._log_to_trackers(numbers, metrics["step"])


def _note(metrics: Row) -> str:
    if metrics["completion_tokens"] and metrics["reward"] is not None:
        return f"reward {metrics['reward']:.3f}"
    return f"loss {metrics['loss']:.3f}"
