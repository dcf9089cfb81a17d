"""A captioner has learned to name orange where there is none. A program corrects its answers from the scene."""

import random

from _scenes import CAPTION, CAPTIONING, captioner, listed
from _trial import HELD_OUT, Figures, Trial, figures, imitating, pictures, records, reinforcing

import mmrl
from mmrl.training.result import TrainingResult

INVENTED, STEPS, RATE = 0.7, 20, 3e-5


def compare(trial: Trial) -> Figures:
    shared, rng = trial.shared(), random.Random(0)
    clean = shared.data(CAPTION, 600, "train")
    rows = [
        r | {"answer": listed({*r["answer"].split(), *["orange"] * (rng.random() < INVENTED)})} for r in records(clean)
    ]
    data = {"task": CAPTION, "train": shared.rewritten(clean, "biased", rows)}
    start = shared.train("model", captioner(trial), data, imitating(100, 5e-4), rollout=CAPTIONING).output

    source, held_out = trial.data(CAPTION, 300, "train"), trial.data(CAPTION, HELD_OUT, "eval")
    with mmrl.load(start) as model:
        said = [answer.response.strip() for answer in model(pictures(source))]
    wrong = ((row, own) for row, own in zip(records(source), said, strict=True) if own != row["answer"])
    pairs = trial.rewritten(
        source, "pairs", [row | {"rejected": own, "corrected": row["answer"]} for row, own in wrong]
    )

    def trained(name: str, model: object, method: str, steps: int) -> TrainingResult:
        data = {"task": CAPTION, "train": pairs, "eval": held_out}
        return trial.train(name, model, data, reinforcing(method, steps, RATE), rollout=CAPTIONING)

    imitated = trained("first", start, "sft", STEPS // 2)
    results = {"sft, then opa-dpo": trained("then", imitated.output, "opa-dpo", STEPS // 2)}
    results |= {method: trained(method, start, method, STEPS) for method in ("opa-dpo", "dpo", "mpo", "sft")}
    scores = {name: result.after for name, result in results.items()} | {"cold start": imitated.before}
    return {name: figures(own, "accuracy", "invents", "recall") for name, own in scores.items()}
