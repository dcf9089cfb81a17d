"""Place objects in a room, as in MetaSpatial. Rules give the reward, so no layout is labelled."""

import json
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from PIL import Image
from pydantic import Field

from mmrl.errors import UserError
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.scoring.environment import Context, Environment, Observation, Purpose, Step
from mmrl.scoring.json_text import single_json
from mmrl.scoring.locations import read_numbers
from mmrl.scoring.task import Example, InteractiveTask
from mmrl.scoring.text import MAX_RESPONSE_CHARACTERS, answer_text
from mmrl.scoring.transcript import Transcript

from ._rooms import Faults, Room, Vector

DISCOUNT = 0.9
FOR_BAD_JSON, FOR_WRONG_COUNT = 0.1, 0.5  # of the format's reward
WALLS = ([0, 0, 2, 4], [2, 0, 4, 4], [0, 0, 4, 2], [0, 2, 4, 4])  # of the generator's room


@dataclass
class Layout(InteractiveTask):
    turns: Annotated[int, Field(ge=1, le=16)] = 1  # after each but the last, the model sees its layout drawn

    main_metric: ClassVar[str] = "faultless"
    needs_answer: ClassVar[bool] = False
    default_question: ClassVar[str] = "Place these objects clear of each other, and of the dark areas in the plan."

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        Room.of(sample)
        return (sample,)

    def opening(self, sample: Sample, purpose: Purpose) -> Observation:
        room = Room.of(sample)
        return Observation(f"{self.question(sample)}\n{room.described()}", sample.images[:1] or [room.drawn()])

    def instruction(self, sample: Sample, view: View) -> str:
        place = "[x, y, z]" if len(Room.of(sample).size) == 3 else "[x, y]"
        origin = "in the room's units, counted from the top left of the plan"
        return f"Answer with a JSON list of each object's lowest corner {place}, in their order and {origin}."

    def least_turns(self, sample: Sample) -> int:
        return self.turns

    def environment(self, sample: Sample, context: Context) -> Environment:
        return Placing(self, sample, context)

    def judged(self, sample: Sample, plan: Image.Image) -> float:
        """A subclass may rate its looks, from 5 to 50. The middle keeps any layout above giving up."""
        return 25.0

    def measure(self, prediction: Transcript | None, sample: Sample) -> dict[str, float]:
        """Of the last layout. One that cannot be read has every fault."""
        call = prediction.exchanges[-1].call if prediction else None
        faults = Room.of(sample).faults(call["places"]) if call else Faults(1, 1)
        return {"faultless": float(not any(faults)), **faults._asdict()}

    def generate(self, rng: random.Random) -> Example:
        """Half of the room is taken, which only its plan shows."""
        objects = [{"name": name, "size": [1, 1]} for name in ("red", "green", "blue")]
        fields = {"room": [4, 4], "objects": objects, "obstacles": [rng.choice(WALLS)]}
        plan = Room.of(Sample("", "", extra=fields)).drawn(tuple(rng.randint(228, 255) for _ in range(3)))
        return Example("", None, [plan], fields)


@dataclass
class Placing(Environment):
    task: Layout
    sample: Sample
    context: Context
    rewards: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._room = Room.of(self.sample)

    def step(self, response: str) -> Step:
        text = answer_text(response[:MAX_RESPONSE_CHARACTERS])
        if (places := _places(text or "", len(self._room.size))) is None:
            reward, error = 0.5 * FOR_BAD_JSON * bool(text), "the answer is not a JSON list of places"
        elif len(places) != len(self._room.objects):
            reward, error = 0.5 * FOR_WRONG_COUNT, f"there are {len(self._room.objects)} objects, not {len(places)}"
        else:
            plan = self._room.drawn(places=places)
            reward, error = layout_reward(self._room.faults(places), self.task.judged(self.sample, plan)), None
        self.rewards.append(reward)
        seen = None
        if len(self.rewards) < self.task.turns:
            seen = Observation(f"Error: {error}.") if error else Observation("Answer again, without any fault.", [plan])
        return Step(seen, None if error else {"places": places}, error, reward)

    def reward(self) -> float:
        weights = [DISCOUNT**turn for turn in range(self.task.turns)]
        return sum(weight * own for weight, own in zip(weights, self.rewards, strict=False)) / sum(weights)

    def expert(self) -> str:
        """A random layout without a fault, for a cold start."""
        if (places := self._room.solved(random.Random(str(self.sample.id)))) is None:
            raise UserError(f"{self.sample.where}: no layout without a fault was found to imitate")
        return self.context.styled(json.dumps(places))


def layout_reward(faults: Faults, rating: float) -> float:
    return 0.5 + rating / 50 - 0.2 * faults.colliding - 0.2 * faults.misplaced


def _places(text: str, axes: int) -> Sequence[Vector] | None:
    if not isinstance(items := single_json(text), list):
        return None
    try:
        given = ([item.get(axis) for axis in "xyz"[:axes]] if isinstance(item, dict) else item for item in items)
        return [read_numbers(place, axes, "a place") for place in given]
    except ValueError:
        return None
