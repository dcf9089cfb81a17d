"""A model that finds shapes teaches its own cold start, on pictures without labels. Only GRPO gets the labels."""

from _scenes import FINDING, better_finder, finder
from _trial import HELD_OUT, Figures, Trial, figures, pictures, records, reinforcing

import mmrl

STEPS = 60


def compare(trial: Trial) -> Figures:
    student, teacher = finder(trial), better_finder(trial)
    labelled, held_out = trial.data("grounding", 8 * STEPS, "train"), trial.data("grounding", HELD_OUT, "eval")
    rows = [{"image": row["image"], "question": row["question"]} for row in records(labelled)]
    with mmrl.load(teacher) as model:
        answers = model(pictures(labelled), [row["question"] for row in rows])
    boxes = [own.prediction if own.prediction and mmrl.Box(*own.prediction).area else None for own in answers]
    taught = [row | {"answer": box} for row, box in zip(rows, boxes, strict=True) if box]
    unlabelled, by_teacher = trial.rewritten(labelled, "unlabelled", rows), trial.rewritten(labelled, "taught", taught)
    variants = {
        "distill": (unlabelled, reinforcing("distill", STEPS)),
        "distill from the token": (unlabelled, reinforcing("distill", STEPS, distill_from="token")),
        "grpo": (labelled, reinforcing("grpo", STEPS)),
        "sft on the teacher's answers": (by_teacher, reinforcing("sft", STEPS)),
    }
    found = {}
    for name, (source, train) in variants.items():
        data = {"task": "grounding", "train": source, "eval": held_out}
        result = trial.train(name, student, data, train, rollout=FINDING, teacher={"model": str(teacher)})
        found[name] = figures(result.after, "accuracy")
    scores = mmrl.evaluate(teacher, task="grounding", data=held_out, out=trial.folder / "evals").metrics
    return found | {"cold start": figures(result.before, "accuracy"), "teacher": {"accuracy": scores["accuracy"]}}
