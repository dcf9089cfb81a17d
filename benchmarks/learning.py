"""What a recipe's last stage gains on held-out data, over several seeds. An interrupted benchmark resumes.

    python benchmarks/learning.py quickstart --swap
    python benchmarks/learning.py grounding-cpu

"Before" is the model that the last stage starts from: the cold start, or else the untrained model. Both are scored
by the same parser on the same samples, and the interval is a paired bootstrap over those samples.
"""

import argparse
import dataclasses
import random
from pathlib import Path

import numpy as np

import mmrl
from mmrl.config.plan import load_plan
from mmrl.datasets.records import to_record
from mmrl.evaluation.intervals import image_clusters, paired_intervals
from mmrl.files import json_line, read_whole_lines, write_text
from mmrl.models.loading import load_family
from mmrl.training.data import load_plan_data


def report(title: str, task: mmrl.Task, samples: list, before: list, after: list) -> None:
    everything = np.arange(len(samples))
    old, new = task.quick_metrics(before, samples), task.quick_metrics(after, samples)
    for name, (low, high) in paired_intervals(new, old, everything, image_clusters(samples)).items():
        was, now = old(everything)[name], new(everything)[name]
        gain = f"{now - was:+.3f} [{low:+.3f}, {high:+.3f}]"
        print(f"| {title} | {len(samples)} | {name} | {was:.3f} | {now:.3f} | {gain} |", flush=True)


def with_swapped_images(samples: list[mmrl.Sample], path: Path) -> Path:
    """Every question keeps its answer and gets another's picture, so only guessing is left."""
    order = random.Random(0).sample(samples, len(samples))
    swapped = [
        dataclasses.replace(a, images=b.images, size=b.size) for a, b in zip(order, order[1:] + order[:1], strict=True)
    ]
    write_text(path, (json_line(to_record(sample, path.parent)) for sample in swapped))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--swap", action="store_true", help="also score with the pictures swapped between questions")
    arguments = parser.parse_args()

    print("| Seed | Samples | Metric | Before | After | Gain [95% interval] |\n|---|---|---|---|---|---|")
    pooled: tuple[list, list, list] = ([], [], [])
    for seed in arguments.seeds:
        output = arguments.out / f"{Path(arguments.config).stem}-{seed}"
        overrides = [*arguments.overrides, f"seed={seed}", f"output={output}"]
        mmrl.train(arguments.config, overrides)
        plan = load_plan(arguments.config, overrides)
        last, steps = plan.stages[-1], plan.steps_of(len(plan.stages) - 1)
        (data,) = load_plan_data(plan, output / "data")[-1]
        family, samples = load_family(last.model, last.media), data.eval.samples
        predictions = []
        for step in (steps.start - 1, steps[-1]):
            rows = zip(read_whole_lines(output / "rollouts" / f"eval-{step:06d}.jsonl"), samples, strict=True)
            predictions.append([data.rubric.parse(row["response"], s, family.view(s.size)) for row, s in rows])
        report(str(seed), data.rubric.task, samples, *predictions)
        for collected, new in zip(pooled, (samples, *predictions), strict=True):
            collected += new
        if arguments.swap:
            swapped = with_swapped_images(samples, output / "swapped.jsonl")
            scores = mmrl.evaluate(output, task=data.rubric.settings.task, data=swapped, out=output / "evals")
            for name, (low, high) in scores.intervals.items():
                figure = f"{scores.metrics[name]:.3f} [{low:.3f}, {high:.3f}]"
                print(f"| {seed}, swapped | {scores.count} | {name} | | {figure} | |")
    if len(arguments.seeds) > 1 and last.data[0].eval.generate:  # only then does each seed have samples of its own
        report("all", data.rubric.task, *pooled)


if __name__ == "__main__":
    main()
