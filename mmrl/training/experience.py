"""What a stage remembers of each prompt: how often it succeeds, and successes to replay."""

import copy
import random
from pathlib import Path
from typing import Any

from mmrl import files
from mmrl.datasets.sample import Sample
from mmrl.media.geometry import Box, Size
from mmrl.media.probe import ImageFile
from mmrl.models.prompt import Picture
from mmrl.rollout.episode import Episode, Turn
from mmrl.scoring.transcript import Transcript
from mmrl.training.checkpoints import EXPERIENCE_FILE

Lesson = tuple[str, float, list[dict[str, Any]]]  # a prompt's key, its group's success rate, and packed successes


class Experience:
    """Every rank holds the same, as a prompt goes to another rank each time."""

    def __init__(self, replay_capacity: int, keeps_rates: bool, run: Path) -> None:
        self._capacity = replay_capacity
        self._keeps_rates = keeps_rates
        self._run = run.absolute()
        self.success_rates: dict[str, float] = {}
        self._successes: dict[str, list[dict[str, Any]]] = {}

    @property
    def in_use(self) -> bool:
        return bool(self._capacity or self._keeps_rates)

    def copy(self) -> "Experience":
        other = copy.copy(self)
        other.success_rates, other._successes = dict(self.success_rates), dict(self._successes)
        return other

    def lesson(self, key: str, success_rate: float, successes: list[Episode]) -> Lesson:
        kept = [episode for episode in successes if not episode.branches] if self._capacity else []
        return key, success_rate, [self._packed(episode) for episode in kept]

    def learn(self, key: str, success_rate: float, successes: list[dict[str, Any]]) -> None:
        if self._keeps_rates:
            self.success_rates[key] = (self.success_rates.get(key, success_rate) + success_rate) / 2
        if successes:
            self._successes[key] = [*self._successes.get(key, ()), *successes][-self._capacity :]

    def replay(self, key: str, sample: Sample, rng: random.Random) -> Episode | None:
        if key not in self._successes:
            return None
        packed = rng.choice(self._successes[key])
        turns = [
            Turn(t["ids"], tuple(self._picture(p, sample) for p in t["pictures"]), t["trained"])
            for t in packed["turns"]
        ]
        own = [turn for turn in turns if turn.trained]
        return Episode(turns=turns, own_turns=own, transcript=Transcript.from_row(packed))

    def save(self, folder: Path) -> None:
        if self.in_use:
            content = {"success_rates": self.success_rates, "successes": self._successes}
            files.write_text(
                folder / EXPERIENCE_FILE, files.json_line({"format_version": files.FORMAT_VERSION, **content})
            )

    def load(self, folder: Path) -> None:
        if self.in_use:
            content = files.read_versioned(folder / EXPERIENCE_FILE)
            self.success_rates, self._successes = content["success_rates"], content["successes"]

    def _packed(self, episode: Episode) -> dict[str, Any]:
        turns = [
            {"ids": turn.ids, "trained": turn in episode.own_turns, "pictures": list(map(self._fields, turn.pictures))}
            for turn in episode.turns
        ]
        return {"turns": turns, **episode.transcript.as_row()}

    def _fields(self, picture: Picture) -> dict[str, Any]:
        """Screenshots are named from the run's folder, so that it can move."""
        prefix = f"{self._run}/"
        stored = [[file.path.removeprefix(prefix), file.size, file.digest, file.region] for file in picture.files]
        return {"files": stored, "frame_seconds": picture.frame_seconds}

    def _picture(self, fields: dict[str, Any], sample: Sample) -> Picture:
        moved = {image.digest: image.path for image in sample.images}  # the data may have, since it was stored
        stored = (
            ImageFile(moved.get(digest) or str(self._run / path), Size(*size), digest, region and Box(*region))
            for path, size, digest, region in fields["files"]
        )
        return Picture(tuple(stored), fields["frame_seconds"])
