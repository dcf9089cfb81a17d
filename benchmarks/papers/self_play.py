"""Three players each name a colour. The cold start imitates scripted games, and self-play then needs pictures alone.

Beating oneself proves nothing, so votes are scored on scripted games, and the spy against the cold start's vote.
"""

import random
from pathlib import Path
from statistics import fmean

from _scenes import captioner
from _trial import HELD_OUT, Figures, Trial, imitating, pictures, records, reinforcing
from PIL import Image

import mmrl
from mmrl.tasks._scenes import COLOURS
from mmrl.tasks.spy import Spy

OPTIONS, ROLLOUT, STEPS = {"players": 3, "rounds": 1}, {"max_new_tokens": 4}, 120
TASK, GAME = {"task": "spy", "task_options": OPTIONS}, Spy(**OPTIONS)


def clues_of(player: Path, voter: Path, games: str) -> dict[str, float]:
    """In each scripted game, the model gives the last clue: once as the spy, and once as a civilian."""
    rows, images, rng = records(games), pictures(games), random.Random(0)
    true = [[line.split()[1] for line in row["question"].splitlines()[:3]] for row in rows]
    true = [own[: row["answer"] - 1] + own[row["answer"] :] for own, row in zip(true, rows, strict=True)]
    earlier = [list(enumerate(rng.sample(own, 2), 1)) for own in true]
    asked = [GAME.clue_question(3, own) for own in earlier]
    with mmrl.load(player) as model, mmrl.load(voter) as frozen:
        bluffs = model([Image.new("RGB", (512, 512), "white")] * len(asked), asked, player=3)
        clues = model(images, asked, player=3)
        questions = [GAME.vote_question([*own, (3, said.response)]) for own, said in zip(earlier, bluffs, strict=True)]
        votes = frozen(images, questions)

    def is_shown(clue: str, image: Path) -> bool:
        return COLOURS.get(clue.strip()) in set(
            Image.open(image).convert("RGB").resize((32, 32), 0).get_flattened_data()
        )

    return {
        "spy escapes": fmean(vote.prediction != 3 for vote in votes),
        "true clues": fmean(map(is_shown, (own.response for own in clues), images)),
    }


def compare(trial: Trial) -> Figures:
    shared = trial.shared()
    votes = TASK | {
        "train": shared.data("spy", 3000, "train", **OPTIONS),
        "eval": shared.data("spy", 100, "eval", **OPTIONS),
        "weight": 3,
    }
    clues = TASK | {"name": "clues", "train": shared.data("spy", 500, "clues", asks="clue", **OPTIONS)}
    start = shared.train("model", captioner(trial), [votes, clues], imitating(800), rollout=ROLLOUT).output

    scripted, games = trial.data("spy", 8 * STEPS, "train", **OPTIONS), trial.data("spy", HELD_OUT, "eval", **OPTIONS)
    unlabelled = trial.rewritten(scripted, "pictures", [{"image": row["image"]} for row in records(scripted)])
    data = TASK | {"train": unlabelled, "eval": games}
    result = trial.train("played", start, data, reinforcing("vision-zero", STEPS, 2e-4), rollout=ROLLOUT)
    models = {"vision-zero": (result.output, result.after), "cold start": (start, result.before)}
    return {
        name: clues_of(path, start, games) | {"right votes": own["d/accuracy"]} for name, (path, own) in models.items()
    }
