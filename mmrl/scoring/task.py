"""What a task must provide. docs/writing-a-task.md walks through it."""

import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from PIL import Image

from mmrl.errors import UserError
from mmrl.media.drawing import Canvas
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.values import Row
from mmrl.scoring.environment import Context, Environment, Observation, Purpose
from mmrl.scoring.json_text import answer_as_text
from mmrl.scoring.metrics import Means, Metrics
from mmrl.scoring.text import answer_text
from mmrl.scoring.transcript import Transcript

Prediction = TypeVar("Prediction")
MANY_CANDIDATES = 50  # for a quick reward with partial credit, where the commonest label need not be the best


class Flaw(ValueError):
    """A label that cannot be mended. In a published layout its sample is skipped and counted under `kind`."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


@dataclass
class Example:
    """A generated sample. `fields` are further fields of its record, such as `options`."""

    question: str
    answer: Any
    images: Sequence[Image.Image] = ()
    fields: dict[str, Any] = field(default_factory=dict)
    video: Sequence[Image.Image] = ()  # instead of images: a clip's frames, with sides of even length
    fps: float = 1


@dataclass
class Task(ABC, Generic[Prediction]):
    """How to ask, parse and reward. A subclass needs `parse` and `reward`; its dataclass fields are `task_options`."""

    main_metric: ClassVar[str] = "accuracy"
    default_question: ClassVar[str] = ""  # asked where a record has none
    needs_answer: ClassVar[bool] = True  # whether every record must have one
    interactive: ClassVar[bool] = False  # whether it is done by acting, as an InteractiveTask is
    judges_steps: ClassVar[bool] = False  # whether an environment rewards single steps
    sums_steps: ClassVar[bool] = False  # whether those rewards add up to the episode's
    lists_objects: ClassVar[bool] = False  # whether an answer has all of an image's objects, which rows may list singly
    reads_masks: ClassVar[bool] = False  # whether a COCO file's objects are to bring their `segmentation`
    invites_reasoning: ClassVar[bool] = False  # whether a model may work an answer out in the style `direct` too
    reward_concurrency: ClassVar[int | None] = None  # how many rewards that wait may run at once; None lets mmrl judge
    constant_candidates: ClassVar[int] = 3  # how many of the commonest labels are tried as the best constant answer

    @property
    def spatial(self) -> bool:
        """Whether answers hold coordinates."""
        return False

    @property
    def timed(self) -> bool:
        """Whether answers hold times of a video."""
        return False

    @property
    def is_bounded(self) -> bool:
        """Whether its reward runs from 0 to 1, so that a method can tell a success by it."""
        return True

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        """The samples that one record gives, such as a question for each kind of object in a detection label."""
        return (sample,)

    def read_answer(self, sample: Sample) -> Any:
        """The record's answer in the form that `reward` expects. Raise ValueError if it is unusable."""
        return sample.answer

    def repair(self, sample: Sample, flaws: Counter[str]) -> Any:
        """The answer with harmless flaws mended, each counted in `flaws`."""
        return sample.answer

    def survey(self, samples: Sequence[Sample]) -> None:
        """Sees a whole dataset once its answers are read, and may add to each sample's `extra` what all must share."""

    def question(self, sample: Sample) -> str:
        return sample.question or self.default_question

    def prompt_fields(self, sample: Sample) -> dict[str, str]:
        """What the prompt takes from the answer, as record fields, so that unlabelled samples can be asked alike."""
        return {}

    def instruction(self, sample: Sample, view: View) -> str:
        """What the prompt says about the form of the answer."""
        return ""

    def answer_text(self, response: str) -> str | None:
        """The part of a response that `parse` gets."""
        return answer_text(response)

    @abstractmethod
    def parse(self, text: str, sample: Sample, view: View) -> Prediction | None:
        """The one answer in `text`, in pixels of the original; None if there is none, or more than one."""

    @abstractmethod
    def reward(self, prediction: Prediction, sample: Sample) -> float | None:
        """How good a parsed answer is. None means that it cannot be judged."""

    def extra_terms(self) -> dict[str, float]:
        """The names and default weights of the reward terms that `extra_rewards` gives."""
        return {}

    def extra_rewards(self, response: str, prediction: Prediction | None, sample: Sample) -> dict[str, float]:
        """Further reward terms, which may look at the whole response."""
        return {}

    def reference(self, sample: Sample, view: View) -> str:
        """The gold answer, as a model would write it."""
        if sample.answer is None:
            raise UserError(f"{sample.where}: has no answer to imitate")
        return answer_as_text(sample.answer)

    def timed_out(self, prediction: Prediction, sample: Sample) -> bool:
        """Whether `reward` gave 0 only because a comparison took too long. Such answers are counted."""
        return False

    def class_of(self, answer: Any, sample: Sample) -> str | None:
        """The class of a label or a prediction, for the recall by class and the confusion. None if there are none."""
        return None

    def measure(self, prediction: Prediction | None, sample: Sample) -> dict[str, float]:
        """One sample's part in each metric."""
        return {self.main_metric: 0.0 if prediction is None else float(self.reward(prediction, sample) or 0)}

    def metrics(self, predictions: Sequence[Prediction | None], samples: Sequence[Sample]) -> Metrics:
        pairs = zip(predictions, samples, strict=True)
        return Means([self.measure(prediction, sample) for prediction, sample in pairs])

    def metrics_of_rewards(
        self, rewards: Sequence[float], predictions: Sequence[Prediction | None], samples: Sequence[Sample]
    ) -> Metrics:
        """The metrics of a task that overrides neither `measure` nor `metrics`, without calling `reward` again."""
        return Means([{self.main_metric: reward} for reward in rewards])

    def read_submission(self, rows: Sequence[Row], samples: Sequence[Sample]) -> dict[str, Prediction] | None:
        """Predictions by id from a benchmark's own submission file; None if the rows are not one."""
        return None

    def labels(self, sample: Sample) -> list[str]:
        """What a sample adds to the label balance of `mmrl data check`."""
        return [str(sample.answer)] if isinstance(sample.answer, str | int) else []

    def draw(self, canvas: Canvas, answer: Any) -> None:
        """Draw an answer or a prediction."""
        canvas.caption(str(answer))

    def read_logged(self, sample: Sample) -> Any:
        """What `draw` takes, from a `sample.answer` that is a label or a prediction as a run's files hold it."""
        return self.read_answer(sample)

    def generate(self, rng: random.Random) -> Example:
        """Make up a sample, using no randomness but `rng`."""
        raise UserError(f"task {type(self).__name__} has no generator")

    def environment(self, sample: Sample, context: Context) -> Environment:
        """A new episode's environment. Only interactive tasks use this and the next four methods."""
        raise NotImplementedError

    def opening(self, sample: Sample, purpose: Purpose) -> Observation:
        """The question and the images of the prompt, which a group's episodes share."""
        return Observation(self.question(sample), sample.images[:1])

    def least_turns(self, sample: Sample) -> int:
        return 1

    def action_texts(self, sample: Sample) -> Sequence[str]:
        """Turns that between them hold every token that one may need. `rollout.action_tokens` rules out the rest."""
        return ()

    def revision(self, sample: Sample) -> object:
        """A value that changes when the sample's environment does, so that stored answers are not used again."""
        return None

    def close(self) -> None:
        """Free what the task holds, such as browsers. It may be used again afterwards."""


@dataclass
class InteractiveTask(Task[Transcript]):
    """A task that is done by acting. A subclass needs `environment`."""

    interactive: ClassVar[bool] = True
    judges_steps: ClassVar[bool] = True  # false if no `Step` ever has a reward
    constant_candidates: ClassVar[int] = 0  # a label is no response

    @abstractmethod
    def environment(self, sample: Sample, context: Context) -> Environment:
        """A new environment for each episode. It should hold nothing before `reset`."""

    def parse(self, text: str, sample: Sample, view: View) -> None:
        """None, as no single response settles such a task."""

    def reward(self, prediction: Transcript, sample: Sample) -> float | None:
        return prediction.outcome
