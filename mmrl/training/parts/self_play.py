"""Vision-Zero's self-play: the model gives every player's clues, and the group then votes on who the spy is."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from PIL import Image

from mmrl.config.schema import Config
from mmrl.errors import UserError, raise_problems
from mmrl.media.probe import ImageFile, stored_image
from mmrl.rollout.harness import Harness
from mmrl.scoring.rubric import Grade
from mmrl.scoring.spy_game import ABSTAINS, Clue, SpyGame, clue_rewards
from mmrl.sequences.episode import Episode, Group
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

ORIGIN = "clue"
DECAY = 0.95
SHORTEST_PHASE, LONGEST_PHASE = 5, 20  # steps
EASY_ACCURACY, EASY_ABSTENTION = 0.9, 0.1
HARD_ERROR, HARD_ABSTENTION = 0.4, 0.5


@dataclass
class Standing:
    """Which part is training, and moving averages of how the game has gone."""

    trains_clues: bool = False
    steps: int = 0  # in this phase
    accuracy: float | None = None
    abstention: float | None = None
    spy_baseline: float = 0.0
    civilian_baseline: float = 0.0

    def after(self, accuracy: float, abstention: float, spy: float, civilian: float) -> "Standing":
        accuracy, abstention = _averaged(self.accuracy, accuracy), _averaged(self.abstention, abstention)
        if self.trains_clues:
            is_due = 1 - accuracy - abstention >= HARD_ERROR or abstention >= HARD_ABSTENTION
        else:
            is_due = accuracy >= EASY_ACCURACY and abstention <= EASY_ABSTENTION
        switches = self.steps + 1 >= (SHORTEST_PHASE if is_due else LONGEST_PHASE)
        baselines = _averaged(self.spy_baseline, spy), _averaged(self.civilian_baseline, civilian)
        return Standing(
            self.trains_clues != switches, 0 if switches else self.steps + 1, accuracy, abstention, *baselines
        )


@dataclass
class Game:
    task: SpyGame
    spy: int
    clues: list[Clue] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)  # one for each clue


@dataclass
class SelfPlay(Part):
    self_play: bool = False

    order = 2  # it changes the prompt, which other parts then read

    def __post_init__(self) -> None:
        self._standing = self._before = Standing()
        self._games: dict[ScoredGroup, Game] = {}

    def check_config(self, config: Config) -> None:
        replaying = ("distill", "flow_reward", "buffer_share", "replay_successes", "reference_in_group", "imitation")
        if clash := [key for key in replaying if getattr(config.train.objective, key, None)]:
            raise ValueError(f"train.self_play makes a new prompt of each game, which train.{clash[0]} cannot follow")
        if clash := [key for key in ("accuracy_range", "resample") if getattr(config.train.objective, key, None)]:
            raise ValueError(
                f"train.{clash[0]} would drop unanimous votes, from which train.self_play's clues learn most"
            )
        if config.rollout.tools:
            raise ValueError("train.self_play takes no rollout.tools")

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        played = [sample for entry in data if isinstance(entry.rubric.task, SpyGame) for sample in entry.train.samples]
        if not played:
            raise UserError("train.self_play needs a dataset of the task spy")
        problem = "should have a picture, and may have the spy's altered copy as a second"
        raise_problems([f"{sample.where}: {problem}" for sample in played if len(sample.images) not in (1, 2)])

    def before_sampling(self, groups: list[ScoredGroup], step: StepContext) -> None:
        tasks = {group: task for group in groups if isinstance(task := group.rubric.task, SpyGame)}
        games = {group: Game(task, group.rng("spy").randint(1, task.players)) for group, task in tasks.items()}
        for turn in range(max((task.players * task.rounds for task in tasks.values()), default=0)):
            _give_clues({g: own for g, own in games.items() if turn < own.task.players * own.task.rounds}, step)
        for group, game in games.items():
            question, images = game.task.vote_question(game.clues), group.sample.images[:1]
            voted = replace(group.sample, question=question, answer=game.spy, images=images, image_index=None, extra={})
            group.played = group.shown = voted
            group.prompt = step.harness.prompt(group.rubric, voted)
        self._games |= games

    def finish_batch(self, groups: list[ScoredGroup], step: StepContext) -> None:
        games, self._games, self._before = self._games, {}, self._standing
        outcomes = step.world.gather_by_key({group.slot: self._settle(group, game) for group, game in games.items()})
        if outcomes:
            self._standing = self._standing.after(*map(fmean, zip(*outcomes.values(), strict=True)))

    def _settle(self, group: ScoredGroup, game: Game) -> tuple[float, float, float, float]:
        """Let the part that is training keep its episodes. Returns what `Standing.after` takes."""
        standing, votes = self._standing, [episode.grade.prediction for episode in group.compared]
        rewards = clue_rewards([votes.count(player + 1) for player in range(game.task.players)], game.spy - 1)
        for episode in group.compared if standing.trains_clues else game.episodes:
            episode.role, episode.advantage = "replaced", 0.0
        for (player, text), episode in zip(game.clues, game.episodes, strict=True):
            reward = rewards[player - 1]
            episode.grade = Grade(text, {"accuracy": None, "clue": reward}, reward)
            if standing.trains_clues:
                episode.advantage = reward - (
                    standing.spy_baseline if player == game.spy else standing.civilian_baseline
                )
        group.episodes += game.episodes
        spy = rewards.pop(game.spy - 1)
        return votes.count(game.spy) / len(votes), votes.count(ABSTAINS) / len(votes), spy, fmean(rewards)

    def metrics(self, step: StepContext) -> dict[str, float]:
        standing = self._standing
        return {"self_play/trains_clues": int(self._before.trains_clues), "self_play/spy_reward": standing.spy_baseline}

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._standing)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._standing = Standing(**state)


def _give_clues(games: dict[ScoredGroup, Game], step: StepContext) -> None:
    """The next one in each game."""
    harness, asked = step.harness, {}
    for group, game in games.items():
        player = len(game.clues) % game.task.players + 1
        picture = _spy_s_picture(group.sample.images, harness) if player == game.spy else group.sample.images[0]
        question = game.task.clue_question(player, game.clues)
        sample = replace(group.sample, question=question, images=(picture,), image_index=None, extra={"player": player})
        seed = (*group.seed, 0, len(game.clues) + 1)  # longer than any vote's
        game.episodes.append(Episode(seed, origin=ORIGIN, prompt=(prompt := harness.prompt(group.rubric, sample))))
        asked[group] = player, sample, Group(prompt, game.episodes[-1:])
    step.roll_out([own for _, _, own in asked.values()])
    for group, (player, sample, own) in asked.items():
        clue = group.rubric.parse(own.episodes[0].transcript.response, sample, harness.family.view_of(sample))
        games[group].clues.append((player, clue or ""))


def _spy_s_picture(images: Sequence[ImageFile], harness: Harness) -> ImageFile:
    assert images[0].size is not None
    if images[1:]:
        return images[1]
    return stored_image(Image.new("RGB", harness.family.shown_size(images[0].size), "white"), harness.loop.views)


def _averaged(before: float | None, now: float) -> float:
    return now if before is None else DECAY * before + (1 - DECAY) * now
