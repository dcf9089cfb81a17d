"""Name the player whose clues do not fit the picture, or give such a clue. `vision-zero` plays both parts."""

import random
from dataclasses import dataclass
from typing import Literal

from PIL import Image

from mmrl.scoring.spy_game import SpyGame
from mmrl.scoring.task import Example

from ._scenes import COLOURS, SIZE, distinct_shapes, paint


@dataclass
class Spy(SpyGame):
    asks: Literal["vote", "clue"] = "vote"  # what the generator's records are for

    def generate(self, rng: random.Random) -> Example:
        """A scripted game, in which the others name the shapes' colours, and the spy one that is not there."""
        shapes, spy = distinct_shapes(rng, 2, (180, 230)), rng.randint(1, self.players)
        true = [shape.colour for shape in shapes]
        false = [colour for colour in COLOURS if colour not in true]
        speakers = list(range(1, self.players + 1)) * self.rounds
        clues = [(player, rng.choice(false if player == spy else true)) for player in speakers]
        if self.asks == "vote":
            return Example(self.vote_question(clues), spy, [paint(rng, shapes)])
        player = speakers[turn := rng.randrange(len(clues))]
        image, possible = (
            (Image.new("RGB", SIZE, "white"), list(COLOURS)) if player == spy else (paint(rng, shapes), true)
        )
        question = self.clue_question(player, clues[:turn])
        return Example(question, rng.sample(possible, len(possible)), [image], {"player": player})
