"""AutoVLA on highway-env. The cold start says a fixed sentence before most of its plans, which cannot help them."""

from statistics import fmean

from _trial import Figures, Trial, figures, imitating, records, reinforcing
from driving import SETTINGS, TASK, driver

from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.text import reasoning_text

THINKING, STEPS = SETTINGS | {"rollout": {"max_new_tokens": 28}}, 12


def compare(trial: Trial) -> Figures:
    shared, task = trial.shared(), TASK | {"style": "think"}
    seeds = shared.data("driving", 200, "train")
    rows = [row | {"reasoning": "first find what is there" * bool(n % 3)} for n, row in enumerate(records(seeds))]
    shown = task | {"train": shared.rewritten(seeds, "reasoned", rows)}
    start = shared.train("model", driver(trial), shown, imitating(200, 7e-4, prompts_per_step=8), **THINKING).output
    data = task | {"train": trial.data("driving", 8 * STEPS, "train"), "eval": trial.data("driving", 100, "eval")}
    found = {}
    for method in ("autovla", "grpo"):
        result = trial.train(method, start, data, reinforcing(method, STEPS, 2e-4), **THINKING)
        answers = records(str(RunFolder(result.output).rollouts_file("eval", STEPS)))
        reasons = fmean(bool(reasoning_text(row["response"])) for row in answers)
        found[method] = figures(result.after, "score", "collision", "progress") | {"reasons": reasons}
    return found
