"""A saved model that is set up for a task."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmrl.console import say_once
from mmrl.datasets.attaching import attach_media
from mmrl.datasets.dataset import Dataset
from mmrl.endpoint import ServedModel
from mmrl.errors import UserError, raise_problems
from mmrl.evaluation.asking import Asking
from mmrl.evaluation.generation import Batches, Watch, answer_batches, served_batches
from mmrl.models.family import Family
from mmrl.models.loading import load_policy, revision
from mmrl.models.policy import Policy
from mmrl.models.viewer import Viewer
from mmrl.plugins import absolute_name, source_stamp
from mmrl.records.fields import jsonable
from mmrl.records.sample import Message, Sample
from mmrl.rollout.answer_lengths import AnswerLengths
from mmrl.rollout.chat_harness import ChatHarness
from mmrl.rollout.checks import check_samples
from mmrl.rollout.engines import EXTERNAL_ENGINES
from mmrl.rollout.harness import Harness
from mmrl.rollout.sampler import Sampler
from mmrl.scoring.transcript import Transcript
from mmrl.stats.answers import Answers, scoring_bar

ROW_VERSION = 2  # answers are asked again when their rows come to hold more
Engine = Sampler | ServedModel


@dataclass
class EvalModel(Asking):
    """A model with everything that decides its answers. Its weights are loaded only if it has to give some."""

    viewer: Viewer
    views: Path

    def __post_init__(self) -> None:
        if isinstance(family := self.viewer, Family):
            self.rubric.functions.use_tokenizer(family.chat.tokenizer)
            if engine := EXTERNAL_ENGINES.get(self.rollout.engine):
                engine.check_settings(self.rollout)
                engine.check_family(family)
        self.harness = self._harness()

    def make_room_for(self, samples: Sequence[Sample]) -> list[str]:
        """Raise a default token limit to fit the gold answers. Returns a warning if some still do not."""
        if not isinstance(self.viewer, Family):
            return []
        lengths = AnswerLengths(self.viewer, self.rubric, samples)
        if self.fits_length:
            length = lengths.fitted_limit(self.rollout.max_new_tokens)
            self.rollout = self.rollout.model_copy(update={"max_new_tokens": length})
            self.harness = self._harness()
        return lengths.warnings(self.rollout.max_new_tokens, f"{self.model.name}'s --max-new-tokens")

    def prepare_unlabelled(self, dataset: Dataset, own_question: bool) -> None:
        """Open the media, and give the samples what all of the model's training samples had."""
        task, trained = self.rubric.task, self.trained
        attach_media(dataset, task, "all", self.media.decode_seconds)
        raise_problems(dataset.problems)
        for sample in dataset.samples:
            sample.answer = None
            if trained:
                sample.label_set = sample.label_set or tuple(trained.labels)
                sample.history = sample.history or tuple(map(Message._make, trained.history))
            # After one question alone, another may have other options, and another kind of answer.
            if trained and not (own_question and trained.question not in (None, sample.question)):
                sample.question = sample.question or trained.question or ""
                sample.options = sample.options or tuple(trained.options)
                sample.extra = sample.extra if sample.options else {**trained.fields, **sample.extra}
            if not sample.question and not task.default_question:
                problem = f"has no question, and {self.where.name} was not trained on one alone"
                raise UserError(f"{sample.where}: {problem}. Give --question.")
        self.check(dataset.samples)

    def check(self, samples: Sequence[Sample]) -> None:
        if self.overrides.shuffle_frames and not any(sample.video for sample in samples):
            raise UserError("--shuffle-frames needs samples with a video")
        if self.overrides.tools:
            for name in self.harness.tools:
                if not any(name in self.harness.tools_for(self.rubric, sample) for sample in samples):
                    raise UserError(f"--tool: tool {name} applies to no sample")
        if isinstance(self.harness, Harness):
            check_samples(self.harness, self.rubric, samples)
        else:
            self.harness.check_tools(self.rubric, samples)
        if self.where.served and self.trained and any(sample.video for sample in samples):
            say_once(
                f"Warning: {self.where.name} gets each video as timed stills, which may not be how it was trained."
            )

    def fingerprint(self, samples: Sequence[Sample]) -> str:
        """A digest of everything that could change an answer."""
        media = self.media.model_dump(exclude={"cache_mb", "decode_seconds"})
        rollout, task = self.rollout.model_dump(exclude={"batch_size"}), self.rubric.settings
        shuffle = self.overrides.shuffle_frames
        settings = (self.model, media, rollout, shuffle, task.system, task.tools, absolute_name(task.task))
        interactive = self.rubric.task.interactive
        code: list[object] = [source_stamp(name) for name in (*self.rollout.tools, task.task if interactive else "")]
        code += filter(None, (tool.revision() for tool in self.harness.tools.values()))
        weights = str(self.where.served) if self.where.served else revision(self.model.name)
        digest = hashlib.sha256(repr((ROW_VERSION, weights, settings, code)).encode())
        if self.draws.temperature:
            digest.update(repr(self.draws).encode())
        for sample in samples:
            prompt = self.rubric.prompt(sample, self.viewer.view_of(sample))
            shown = sample.video.content if sample.video else [image.digest for image in sample.images]
            digest.update(repr((sample.id, prompt, shown, *sample.history)).encode())
            if interactive:  # its label steers the episode, and its score is stored
                steering = (jsonable(sample.answer), jsonable(sample.extra), self.rubric.task.revision(sample))
                digest.update(repr((steering, task.task_options)).encode())
        return digest.hexdigest()[:12]

    def graded(self, samples: Sequence[Sample], transcripts: Sequence[Transcript]) -> Answers:
        asked = [sample for sample in samples for _ in range(self.draws.samples)]
        with scoring_bar(len(asked)) as bar:
            return Answers(self.harness.grade(self.rubric, asked, transcripts, bar), transcripts, self.draws.samples)

    def prediction(self, sample: Sample, transcript: Transcript) -> Any:
        answered = transcript.ending == "done"
        return self.rubric.parse(transcript.response, sample, self.viewer.view_of(sample)) if answered else None

    def row(self, sample: Sample, transcript: Transcript) -> dict[str, Any]:
        return {"id": sample.id, **transcript.as_row(), "prediction": jsonable(self.prediction(sample, transcript))}

    def load_policy(self) -> Policy:
        assert isinstance(self.viewer, Family)
        return load_policy(self.model, self.media, family=self.viewer)

    def answer_batches(self, engine: Engine, samples: Sequence[Sample], watch: Watch | None = None) -> Batches:
        shuffle = self.overrides.shuffle_frames
        if isinstance(engine, ServedModel):
            return served_batches(engine, self.harness, self.rubric, samples, self.draws, shuffle)
        assert isinstance(self.harness, Harness)
        return answer_batches(engine, self.harness, self.rubric, samples, self.draws, shuffle, watch)

    def _harness(self) -> ChatHarness:
        if isinstance(self.viewer, Family):
            return Harness(self.viewer, self.rollout, "eval", self.views)
        return ChatHarness(self.viewer, self.rollout, "eval", self.views)
