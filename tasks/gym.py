"""Act in a Gymnasium environment from its rendered frames. A record is the environment's id and a seed."""

import functools
import importlib
import importlib.util
import math
import os
import random
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

from PIL import Image
from pydantic import Field

from mmrl.errors import RunError, UserError, brief, require_extra, suggestion
from mmrl.media.view import Dialect, View
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.records.values import whole_number
from mmrl.scoring.environment import Context, Environment, EnvironmentFault, Observation, Purpose
from mmrl.scoring.task import Example, InteractiveTask
from mmrl.scoring.transcript import Transcript

from ._action_words import ActionWords, action_words
from ._playing import Call, Playing
from ._simulator_worker import Start, blueprint
from ._simulators import Simulation, Simulators

PACKAGES = ("minigrid", "highway_env", "gym_pusht")  # which register their environments when imported
STAYS_HERE = ("_simulators", "_blueprints", "_spellings", "_first_frames", "_demonstrations")
MOST_PROCESSES, ATTEMPTS = 8, 3


@dataclass
class Gym(InteractiveTask):
    env: str = "BabyAI-GoToObj-v0"  # for records that name none, and for the generator
    env_options: dict[str, Any] = field(default_factory=dict)
    actions: list[str] | dict[str, Any] = field(default_factory=list)
    bins: Annotated[int, Field(ge=2, le=1024)] = 16
    chunk: Annotated[int, Field(ge=1, le=64)] = 1  # the most actions in a turn
    max_actions: Annotated[int, Field(ge=1)] | None = None
    budget_factor: Annotated[float, Field(ge=1)] | None = None  # times the demonstration's actions
    scoring: Literal["return", "success", "proximity"] = "return"
    return_scale: Annotated[float, Field(gt=0)] = 1
    success_distance: Annotated[float, Field(gt=0)] = 3
    processes: Annotated[int, Field(ge=1, le=256)] | None = None
    deadline: Annotated[float, Field(gt=0)] = 30  # seconds for each action

    main_metric: ClassVar[str] = "score"
    default_question: ClassVar[str] = "Reach the goal."
    needs_answer: ClassVar[bool] = False
    sums_steps: ClassVar[bool] = True

    def make(self, name: str) -> Any:
        """A new environment that renders arrays. This and the next two methods run in the simulators' processes."""
        import gymnasium

        return gymnasium.make(self._specs.get(name, name), render_mode="rgb_array", **self.env_options)

    def expert(self, env: Any, observation: Any) -> Any:
        """The right next action. BabyAI's levels bring their own."""
        if not hasattr(level := env.unwrapped, "instrs"):
            raise ValueError("there is no expert. Give the record 'actions', or define `expert` in a subclass of Gym")
        from minigrid.utils.baby_ai_bot import BabyAIBot

        if not hasattr(level, "bot"):
            level.bot = BabyAIBot(env)
        return int(level.bot.replan())

    def succeeded(self, env: Any, reward: float, terminated: bool, info: dict[str, Any]) -> bool | None:
        """None if the environment has no notion of success."""
        if (said := info.get("is_success", info.get("success"))) is not None:
            return bool(said)
        return terminated and reward > 0 if hasattr(env.unwrapped, "mission") else None

    def score(self, calls: Sequence[Call]) -> float:
        """An episode's reward, from its turns so far."""
        if self.scoring == "return" or not calls:
            return math.fsum(reward for call in calls for reward in call["rewards"]) / self.return_scale
        last = calls[-1]
        if "success" not in last or (self.scoring == "proximity" and "distance" not in last.get("info", ())):
            wanted = "'is_success'" + " and 'distance'" * (self.scoring == "proximity")
            raise UserError(f"scoring: {self.scoring} needs an environment whose info has {wanted}")
        missed = min(last["info"]["distance"] / self.success_distance, 1) if self.scoring == "proximity" else 0
        return float(last["success"] * (1 - missed))

    @property
    def is_bounded(self) -> bool:
        return self.scoring != "return" or self.return_scale != 1

    def survey(self, samples: Sequence[Sample]) -> None:
        """One turn in each environment, so that a missing expert or `info` shows before training."""
        needs_trial = self.budget_factor or self.scoring != "return"
        for sample in {sample.extra["env"]: sample for sample in samples}.values() if needs_trial else ():
            trial = self.environment(sample, Context("eval", lambda size: View(Dialect(), size), str))
            with closing(self), closing(trial), suppress(EnvironmentFault):
                trial.reset()
                trial.step("")

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        extra = {**sample.extra, "env": sample.extra.get("env") or self.env}
        if (seed := whole_number(extra.get("seed"), "'seed'")) < 0 or whole_number(
            extra.get("budget", 1), "'budget'"
        ) < 1:
            raise ValueError("'seed' should be at least 0, and 'budget' at least 1")
        if sample.answer is not None:
            raise ValueError("has an answer, but the simulator gives the reward. A demonstration goes under 'actions'.")
        self._register(extra["env"])
        if "actions" in extra:
            if not (isinstance(actions := structured(extra["actions"]), list) and actions):
                raise ValueError(f"'actions' should be a list, not {brief(extra['actions'])}")
            list(map(self._spelling(extra["env"]).written, actions))
        return (replace(sample, extra=extra | {"seed": seed}),)

    def opening(self, sample: Sample, purpose: Purpose) -> Observation:
        start = self._looked_at(sample.extra["env"], sample.extra["seed"])
        self._first_frames[sample.extra["env"], sample.extra["seed"]] = zlib.crc32(start.frame.tobytes())
        return Observation(sample.question or start.mission or self.default_question, [Image.fromarray(start.frame)])

    def instruction(self, sample: Sample, view: View) -> str:
        count = "one action" if self.chunk == 1 else f"up to {self.chunk} actions, with spaces between"
        return f"Answer each turn with {count}. {self._spelling(sample.extra['env']).description}"

    def action_texts(self, sample: Sample) -> Sequence[str]:
        spelling = self._spelling(sample.extra["env"])  # a word may have other tokens after a space
        return [f"{word} {word}" for word in spelling.words] if self.chunk * spelling.size > 1 else spelling.words

    def least_turns(self, sample: Sample) -> int:
        return 1 if (self._stated_budget(sample) or math.inf) <= self.chunk else 2

    def environment(self, sample: Sample, context: Context) -> Environment:
        budget, begin = self._stated_budget(sample), functools.partial(self._begun, sample)
        if self.budget_factor and "budget" not in sample.extra:
            budget = min(int(self.budget_factor * len(self.demonstration(sample))), budget or sys.maxsize)
        script = self.demonstration(sample) if context.purpose == "imitate" else ()
        spelling, where = self._spelling(sample.extra["env"]), sample.where
        return Playing(
            begin, spelling, self.chunk, budget, self.score, context, where, script, sample.extra.get("reasoning", "")
        )

    def measure(self, prediction: Transcript | None, sample: Sample) -> dict[str, float]:
        calls = [exchange.call for exchange in prediction.exchanges if exchange.call] if prediction else []
        figures = {"score": self.score(calls), "actions": float(sum(len(call["actions"]) for call in calls))}
        if not calls or "success" in calls[-1]:
            figures["success"] = float(bool(calls and calls[-1]["success"]))
        return figures

    def reference(self, sample: Sample, view: View) -> str:
        return ""

    def labels(self, sample: Sample) -> list[str]:
        return [sample.extra["env"]]

    def generate(self, rng: random.Random) -> Example:
        return Example("", None, fields={"env": self.env, "seed": rng.randrange(2**31)})

    def close(self) -> None:
        self._simulators.close()

    def __post_init__(self) -> None:
        self._simulators = Simulators(self.processes or min(os.cpu_count() or 1, MOST_PROCESSES), self.deadline)
        self._specs: dict[str, Any] = {}
        self._blueprints: dict[str, bytes] = {}
        self._spellings: dict[str, ActionWords] = {}
        self._first_frames: dict[tuple[str, int], int] = {}
        self._demonstrations: dict[tuple[str, int, int | None], list[Any]] = {}

    def _register(self, name: Any) -> None:
        """Only by its id: a record must not name a module to import."""
        if not isinstance(name, str) or ":" in name:
            raise ValueError(f"'env' should be an id such as CartPole-v1, not {brief(name)}")
        if name in self._blueprints:
            return
        require_extra("gym", "gymnasium", "the task gym")
        from gymnasium import registry

        for package in (own for own in PACKAGES if name not in registry and importlib.util.find_spec(own)):
            importlib.import_module(package)
        if name in registry:
            self._specs[name] = registry[name]
        elif type(self).make is Gym.make:
            raise ValueError(f"Gymnasium has no environment '{name}'. {suggestion(name, registry)}")
        state = {key: value for key, value in vars(self).items() if key not in STAYS_HERE}
        self._blueprints[name] = blueprint(type(self), state, name)

    def _simulation(self, name: str, seed: int) -> Simulation:
        self._register(name)
        return Simulation(self._simulators, self._blueprints[name], seed)

    def _looked_at(self, name: str, seed: int) -> Start:
        for _ in range(ATTEMPTS):
            try:
                with closing(self._simulation(name, seed)) as simulation:
                    return simulation.start()
            except EnvironmentFault as error:
                fault = error
        raise RunError(f"{name} did not start from seed {seed} in {ATTEMPTS} attempts: {fault}")

    def _begun(self, sample: Sample) -> Simulation:
        simulation = self._simulation(*(key := (sample.extra["env"], sample.extra["seed"])))
        try:
            digest = zlib.crc32(simulation.start().frame.tobytes())
            if digest != self._first_frames.get(key, digest):
                advice = "Its reset should take all randomness from self.np_random."
                raise UserError(f"{sample.where}: {key[0]} does not start alike each time from one seed. {advice}")
        except BaseException:
            simulation.close()
            raise
        return simulation

    def _spelling(self, name: str) -> ActionWords:
        if name not in self._spellings:
            start = self._looked_at(name, 0)
            try:
                self._spellings[name] = action_words(start.space, self.actions or start.names, self.bins)
            except ValueError as error:
                raise UserError(f"{name}: {error}") from None
        return self._spellings[name]

    def _stated_budget(self, sample: Sample) -> int | None:
        return whole_number(sample.extra["budget"], "'budget'") if "budget" in sample.extra else self.max_actions

    def demonstration(self, sample: Sample) -> list[str]:
        """The record's actions, or else the expert's."""
        name, seed, most = key = sample.extra["env"], sample.extra["seed"], self._stated_budget(sample)
        try:
            if "actions" not in sample.extra and key not in self._demonstrations:
                with closing(self._simulation(name, seed)) as simulation:
                    self._demonstrations[key] = simulation.demonstrate(most)
            actions = structured(sample.extra["actions"]) if "actions" in sample.extra else self._demonstrations[key]
            return list(map(self._spelling(name).written, actions))
        except (EnvironmentFault, ValueError) as error:
            raise UserError(f"{sample.where}: has no demonstration: {error}") from None
