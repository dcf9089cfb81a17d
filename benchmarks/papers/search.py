"""Each of 225 pages has a title of two words, and a shape whose colour is asked. Only the titles are indexed."""

import itertools
import random

from _scenes import captioner
from _trial import Figures, Trial, figures, imitating, records, reinforcing

from mmrl.tasks._scenes import distinct_shapes, paint

FIRST = "answer number picture image box point list label reason click type action text letter option".split()
SECOND = "left right above below up down first inside start end before after one all none".split()
HELD_OUT, STEPS = 100, 30


def library(trial: Trial) -> tuple[dict, str, str]:
    """The tool's settings, and questions about different pages to train and to test on."""
    rng, rows, folder = random.Random(trial.seed), [], trial.folder / "pages"
    folder.mkdir(parents=True, exist_ok=True)
    for title in map(" ".join, itertools.product(FIRST, SECOND)):
        image = paint(rng, shapes := distinct_shapes(rng, 1, (150, 220)))
        if not (path := folder / f"{title}.png").exists():
            image.save(path)
        calls = [{"tool": "search", "query": f" {title}"}]
        rows.append(
            {"question": f"Find {title}", "answer": shapes[0].colour, "pages": [path.name], "tool_calls": calls}
        )
    rng.shuffle(rows)
    rollout = {
        "max_new_tokens": 24,
        "max_turns": 2,
        "tools": ["search"],
        "tool_options": {"search": {"folder": str(folder)}},
    }
    parts = {"train": rows[HELD_OUT:], "eval": rows[:HELD_OUT]}
    return rollout, *(trial.rewritten(str(folder), use, own) for use, own in parts.items())


def compare(trial: Trial) -> Figures:
    shared, task = trial.shared(), {"task": "qa", "task_options": {"kind": "short"}}
    rollout, train, held_out = library(shared)
    data = task | {"train": train, "eval": held_out}
    start = shared.train("model", captioner(trial), data, imitating(95, 7e-4), rollout=rollout).output

    rollout, train, held_out = library(trial)
    data = task | {"train": train, "eval": held_out}
    questions = {
        side: [row | {"pages": None, "tool_calls": None} for row in records(data[side])] for side in ("train", "eval")
    }
    blind = task | {side: trial.rewritten(train, f"blind-{side}", rows) for side, rows in questions.items()}
    results = {
        "vrag-rl": trial.train("vrag", start, data, reinforcing("vrag-rl", STEPS, 5e-5), rollout=rollout),
        "without nDCG": trial.train(
            "plain", start, data, reinforcing("vrag-rl", STEPS, 5e-5, ndcg_weight=0), rollout=rollout
        ),
        "without search": trial.train(
            "blind", captioner(trial), blind, reinforcing("grpo", STEPS, 5e-5), rollout={"max_new_tokens": 8}
        ),
    }
    scores = {name: result.after for name, result in results.items()} | {"cold start": results["vrag-rl"].before}
    return {name: figures(own, "accuracy") for name, own in scores.items()}
