"""Asking the models, one question at a time, for as long as somebody waits for the answer."""

import secrets
import threading
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from mmrl.datasets.dataset import Dataset
from mmrl.errors import UserError
from mmrl.evaluation.asking import asking_for
from mmrl.evaluation.eval_model import EvalModel
from mmrl.evaluation.overrides import Draws, Overrides
from mmrl.evaluation.setting_up import set_up, set_up_baseline
from mmrl.evaluation.whereabouts import locate
from mmrl.models.policy import Policy
from mmrl.records.sample import Sample
from mmrl.rollout.local import local_sampler
from mmrl.runs.logged_answers import label_to_grade_by
from mmrl.scoring.rollout_log import RolloutLog, grade_row, question_row
from mmrl.scoring.task import Task
from mmrl.scoring.transcript import Transcript

from .models import Choice, Model

UNTRAINED_TOKENS = 160  # on a question that it has not learned, a small model may repeat itself without end
ASKED_FREELY: dict[str, Any] = {"template": "{question}", "style": "direct", "tools": ["none"]}
MAX_WAITING = 16
PATIENCE_SECONDS = 5  # after which a page that has not asked for its answer is taken to be closed
BESIDE, OURS = 0, 1


@dataclass(frozen=True)
class Request:
    model: Model
    beside_name: str
    beside: str | None  # the id or folder of a model to compare with
    entry: str  # the task that the user has chosen
    samples: int  # how many answers; one is the greedy one
    choice: Choice  # how it is asked, which for a question of the user's own may be without that task
    sample: Sample
    own_question: bool = False
    labelled: RolloutLog | None = None  # the example that is asked


@dataclass(frozen=True)
class Draft:
    """One model's work so far."""

    task: Task[Any]
    prompt: str
    most_tokens: int
    tokens: int = 0
    rows: tuple[RolloutLog, ...] = ()  # one without `prediction` is still being written
    is_done: bool = False


@dataclass
class Job:
    request: Request
    progress: dict[int, Draft] = field(default_factory=dict)  # of BESIDE and OURS
    work: Future[None] = field(default_factory=Future)
    followed_at: float = field(default_factory=time.monotonic)
    is_stopped: bool = False

    @property
    def is_wanted(self) -> bool:
        self.is_stopped |= time.monotonic() - self.followed_at > PATIENCE_SECONDS
        return not self.is_stopped

    def go_on(self) -> None:
        if not self.is_wanted:
            raise CancelledError


class Answerer:
    """Runs requests on one worker thread. Weights are loaded when they are first needed, and stay."""

    def __init__(self, overrides: Overrides, views: Path) -> None:
        self._overrides = overrides
        self._views = views
        self._thread = ThreadPoolExecutor(1)
        self._jobs: dict[str, Job] = {}
        self._submitting = threading.Lock()
        self._models: dict[str, Model] = {}
        self._eval_models: dict[object, EvalModel] = {}
        self._policies: dict[tuple[str, object], Policy] = {}

    def submit(self, request: Request) -> str:
        """Returns the ticket of its job."""
        with self._submitting:
            self._jobs = {ticket: job for ticket, job in self._jobs.items() if job.is_wanted}
            if sum(not (job.work.running() or job.work.done()) for job in self._jobs.values()) >= MAX_WAITING:
                raise UserError(f"{MAX_WAITING} questions are waiting already. Ask again later")
            job = self._jobs[ticket := secrets.token_hex(16)] = Job(request)
            job.work = self._thread.submit(self._answer_both, job)
        return ticket

    def follow(self, ticket: str) -> Job | None:
        if job := self._jobs.get(ticket):
            job.followed_at = time.monotonic()
        return job

    def close(self) -> None:
        for job in self._jobs.values():
            job.is_stopped = True
        self._thread.shutdown(cancel_futures=True)

    def _answer_both(self, job: Job) -> None:
        job.go_on()
        request = job.request
        model, choice, sample = request.model, request.choice, request.sample
        self._drop_outdated(model)
        ours = self._eval_model(model, choice)
        ours.prepare_unlabelled(Dataset([sample]), request.own_question)
        policy = self._policy(ours)
        if model.base and request.beside == model.base and policy.adapter:
            with policy.without_adapter():
                _answer(job, BESIDE, self._fitted(ours, request), policy)
        elif request.beside:
            if (key := (model.name, choice, request.beside)) not in self._eval_models:
                where = locate(request.beside, self._overrides)
                self._eval_models[key] = set_up_baseline(where, ours, model.manifest_for(choice))
            theirs = self._eval_models[key]
            theirs.check([sample])
            _answer(job, BESIDE, self._fitted(theirs, request), self._policy(theirs))
        _answer(job, OURS, self._fitted(ours, request), policy)

    def _drop_outdated(self, model: Model) -> None:
        """Drop a run's weights once it has saved others, so that memory does not grow."""
        known = self._models.setdefault(model.name, model)
        if (known.location, known.run, known.manifest) != (model.location, model.run, model.manifest):
            self._models[model.name], self._eval_models = model, {}
            self._policies = {key: own for key, own in self._policies.items() if key[0] != known.location}

    def _eval_model(self, model: Model, choice: Choice) -> EvalModel:
        if (key := (model.name, choice)) not in self._eval_models:
            changes = dict(ASKED_FREELY) if choice.is_free else {}
            if choice.dataset is None and self._overrides.max_new_tokens is None:
                changes["max_new_tokens"] = UNTRAINED_TOKENS
            overrides = self._overrides.model_copy(update=changes)
            where, manifest = locate(model.location, overrides), model.manifest_for(choice)
            asking = asking_for(where, choice.task, choice.options, overrides, manifest)
            self._eval_models[key] = set_up(asking, self._views)
        return self._eval_models[key]

    def _fitted(self, eval_model: EvalModel, request: Request) -> EvalModel:
        """With room for the answer to a question of the user's own, and sampling if several are wanted."""
        rollout, draws = eval_model.rollout, Draws(samples=request.samples, temperature=float(request.samples > 1))
        if request.own_question and self._overrides.max_new_tokens is None:
            rollout = rollout.model_copy(update={"max_new_tokens": max(rollout.max_new_tokens, UNTRAINED_TOKENS)})
        return replace(eval_model, rollout=rollout, draws=draws)

    def _policy(self, eval_model: EvalModel) -> Policy:
        if (key := (eval_model.model.name, eval_model.media)) not in self._policies:
            self._policies[key] = eval_model.load_policy()
        return self._policies[key]


def _answer(job: Job, place: int, eval_model: EvalModel, policy: Policy) -> None:
    request, rubric, harness = job.request, eval_model.rubric, eval_model.harness
    sample = replace(request.sample, id=secrets.token_hex(4))  # the id seeds the sampling
    question = question_row("", rubric.task, sample) | {"answer": request.labelled and request.labelled["answer"]}
    system, text, _ = harness.wording(rubric, sample)
    most = request.samples * eval_model.rollout.max_new_tokens * harness.loop.max_turns
    job.progress[place] = Draft(rubric.task, "\n\n".join(filter(None, (system, text))), most)

    def watch(so_far: Transcript) -> None:
        job.go_on()
        rows = (question | cast(RolloutLog, so_far.as_row()),) if request.samples == 1 else ()
        job.progress[place] = replace(job.progress[place], tokens=job.progress[place].tokens + 1, rows=rows)

    job.go_on()
    answers = next(eval_model.answer_batches(local_sampler(policy), [sample], watch))
    rows = [question | cast(RolloutLog, eval_model.row(*answer)) for answer in answers]
    if (
        request.labelled
        and not rubric.is_open
        and (labelled := label_to_grade_by(rubric.task, sample, request.labelled))
    ):
        grades = harness.grade(rubric, [labelled] * len(answers), [transcript for _, transcript in answers])
        rows = [row | grade_row(grade) for row, grade in zip(rows, grades, strict=True)]
    job.progress[place] = replace(job.progress[place], rows=tuple(rows), is_done=True)
