"""What a recipe's last stage gains on held-out data, over several seeds. An interrupted benchmark resumes.

    python benchmarks/learning.py quickstart --swap
    python benchmarks/learning.py temporal-cpu --against stages.1.train.method=grpo

"Before" is the model that the last stage starts from: the cold start, or else the untrained model. Both are scored
by the same parser on the same samples, and the interval is a paired bootstrap over those samples. Each --against
trains a variant with further overrides, from the same cold start if they leave that alone, and compares the two.
Only the first dataset may have an eval.
"""

import argparse
import dataclasses
import re
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
from over_seeds import with_interval

import mmrl
from mmrl.config.plan import Plan
from mmrl.files import json_line, read_whole_lines, write_file, writing_folder
from mmrl.models.loading import load_family
from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.transcript import Transcript
from mmrl.stats.intervals import image_clusters, paired_intervals
from mmrl.training.data import TaskData, load_plan_data
from mmrl.training.method import load_plan


def report(title: str, task: mmrl.Task, samples: list, before: list, after: list) -> None:
    everything = np.arange(len(samples))
    old, new = task.metrics(before, samples), task.metrics(after, samples)
    for name, (low, high) in paired_intervals(new, old, everything, image_clusters(samples)).items():
        was, now = old(everything)[name], new(everything)[name]
        gain = f"{now - was:+.3f} [{low:+.3f}, {high:+.3f}]"
        print(f"| {title} | {len(samples)} | {name} | {was:.3f} | {now:.3f} | {gain} |", flush=True)


@dataclasses.dataclass
class Scored:
    """Held-out samples with the predictions of one variant. Those of several seeds add up."""

    samples: list = dataclasses.field(default_factory=list)
    before: list = dataclasses.field(default_factory=list)
    after: list = dataclasses.field(default_factory=list)
    shuffled: list = dataclasses.field(default_factory=list)

    def __add__(self, other: "Scored") -> "Scored":
        return Scored(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


def share_cold_start(original: Plan, variant: Plan) -> None:
    """Copy the original's run as it stood before its last stage."""
    earlier = [[stage.model_dump(exclude={"output"}) for stage in plan.stages[:-1]] for plan in (original, variant)]
    if variant.output.exists() or not earlier[0] or earlier[0] != earlier[1]:
        return
    last = original.steps_of(len(original.stages) - 1).start - 1
    with writing_folder(variant.output) as copy:
        shutil.copytree(original.output, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("final", "evals"))
        for checkpoint in RunFolder(copy).checkpoints.all():
            if checkpoint.step > last:
                shutil.rmtree(checkpoint.path)
        kept = [row for row in RunFolder(copy).metrics() if row["step"] <= last]
        write_file(copy / "metrics.jsonl", map(json_line, kept))


def scored(plan: Plan, data: TaskData, shuffle: bool) -> Scored:
    last, steps = plan.stages[-1], plan.steps_of(len(plan.stages) - 1)
    family, samples = load_family(last.model, last.media), data.eval.samples

    def predictions(path: Path) -> list:
        episodes = zip(map(Transcript.from_row, read_whole_lines(path)), samples, strict=True)
        return [data.rubric.grade_episode(episode, s, family.view_of(s)).prediction for episode, s in episodes]

    before, after = (
        predictions(plan.output / f"rollouts/eval-{step:06d}.jsonl") for step in (steps.start - 1, steps[-1])
    )
    shuffled = []
    if shuffle:
        task, out = data.rubric.settings.task, plan.output / "evals"
        scores = mmrl.evaluate(plan.output, task=task, data=data.eval_source.path, shuffle_frames=True, out=out)
        shuffled = predictions(Path(scores.predictions))
    return Scored(samples, before, after, shuffled)


def report_variants(title: str, task: mmrl.Task, results: dict[str, Scored]) -> None:
    for name, result in results.items():
        label = f"{title}, {name}" if name else title
        report(label, task, result.samples, result.before, result.after)
        if result.shuffled:
            report(f"{label}: shuffled, then ordered frames", task, result.samples, result.shuffled, result.after)
        if name:
            report(f"{label}: this variant, then the recipe", task, result.samples, result.after, results[""].after)


def main_score(task: mmrl.Task, result: Scored) -> float:
    return task.metrics(result.after, result.samples)(np.arange(len(result.samples)))[task.main_metric]


def report_swapped(seed: int, output: Path, data: TaskData) -> None:
    task, path = data.rubric.settings.task, data.eval_source.path
    blind = mmrl.evaluate(output, task=task, data=path, blind=True, out=output / "evals").blind
    for name in blind.intervals:
        print(f"| {seed}, swapped | {blind.count} | {name} | | {blind.written(name)} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--against", nargs="+", action="append", default=[], metavar="OVERRIDE")
    parser.add_argument("--swap", action="store_true", help="also score with the pictures swapped between questions")
    parser.add_argument("--shuffle", action="store_true", help="also score with the frames out of order")
    arguments = parser.parse_args()

    print("| Seed | Samples | Metric | Before | After | Gain [95% interval] |\n|---|---|---|---|---|---|")
    pooled: dict[str, Scored] = defaultdict(Scored)
    scores: dict[str, list[float]] = defaultdict(list)
    for seed in arguments.seeds:
        plans, results = {}, {}
        for changes in ([], *arguments.against):
            name = " ".join(changes)
            folder = re.sub(r"[^\w.-]+", "-", f"{Path(arguments.config).stem}-{seed} {name}").strip("-")
            overrides = [*arguments.overrides, *changes, f"seed={seed}", f"output={arguments.out / folder}"]
            plan = plans[name] = load_plan(arguments.config, overrides)
            if changes:
                share_cold_start(plans[""], plan)
            mmrl.train(arguments.config, overrides)
            data, *_ = load_plan_data(plan, plan.output / "data")[-1]
            results[name] = scored(plan, data, arguments.shuffle)
            pooled[name] += results[name]
            scores[name].append(main_score(data.rubric.task, results[name]))
        report_variants(str(seed), data.rubric.task, results)
        if arguments.swap:
            report_swapped(seed, plans[""].output, data)
    if len(arguments.seeds) > 1 and plan.stages[-1].data[0].eval.generate:  # only then has each seed its own samples
        report_variants("all", data.rubric.task, pooled)
    for name in filter(None, scores):
        print(f"The recipe less {name}, over seeds: {with_interval(np.subtract(scores[''], scores[name]))}")


if __name__ == "__main__":
    main()
