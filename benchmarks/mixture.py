"""Ways of weighting datasets, at equal steps, on test data that none has seen. An interrupted benchmark resumes.

    python benchmarks/mixture.py
    python benchmarks/mixture.py --clean --ways uniform alignment
    python benchmarks/mixture.py --ways uniform best search
    python benchmarks/mixture.py --proxy 12 --seeds 100 101
    python benchmarks/mixture.py --real PLATES NEU-DET --seeds 100

Each seed has its own data and cold start, which its runs share. Seeds below 100 were used in tuning.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import yaml
from over_seeds import with_interval
from scipy import stats
from shuffled_copies import real_config

import mmrl
from mmrl.config.plan import Plan
from mmrl.files import read_json, read_whole_lines, write_file
from mmrl.mixture.methods import search_for
from mmrl.runs.metrics import main_scores
from mmrl.runs.run_folder import RunFolder
from mmrl.training.data import on_disk
from mmrl.training.method import load_plan

USEFUL = ("colour", "side", "plates", "steel")
CLEAN = (*USEFUL, "mastered", "irrelevant")
ONLINE = {"bandit": "mixture.bandit=true", "alignment": "mixture.alignment=true"}
EVALUATIONS, FEW_EVALUATIONS = 16, 4  # of the aligned run: a tiny model's, and a real one's


def write_config(source: Path | dict, out: Path, seed: int, clean: bool) -> Path:
    """With its cold start trained and its data on disk, so that neither follows a run's seed."""
    *earlier, stage = load_plan(source, [f"seed={seed}", f"output={out / 'start'}"]).stages
    config = Plan((stage,)).resolved()
    config["model"]["name"] = str(mmrl.train(Plan(tuple(earlier)).resolved()).output)
    for entry, dataset in zip(config["data"], stage.data, strict=True):
        for side in filter(entry.get, ("train", "eval", "test")):
            entry[side] = on_disk(dataset, entry["name"], side, seed + 1, out / "data").path
    config["data"] = [entry for entry in config["data"] if entry["name"] in CLEAN or not clean]
    write_file(path := out / f"{'clean' if clean else 'noisy'}.yaml", yaml.safe_dump(config))
    return path


def train(config: Path, way: str, seed: int, overrides: list[str]) -> RunFolder:
    run = RunFolder(config.with_name(f"{config.stem}-{way}"))
    if run.report.exists():
        return run
    changes, (stage,) = [*overrides, f"seed={seed}", f"output={run.path}"], load_plan(config, overrides).stages
    weights = {name: float(name in USEFUL or way != "best") for name in stage.dataset_names}
    if way == "search":
        weights = searched(config, changes, run.path.with_name(f"{run.path.name}-search"))
    changes += [f"data.{index}.weight={weight}" for index, weight in enumerate(weights.values())]
    every = stage.train.steps // (FEW_EVALUATIONS if stage.model.lora else EVALUATIONS) if way == "alignment" else 0
    mmrl.train(config, [*changes, *ONLINE.get(way, "").split(), f"train.eval_every={every}"])
    return run


def searched(config: Path, overrides: list[str], folder: Path) -> dict[str, float]:
    """Also notes its time in that of one run. Pilots run in this process, which spares both the imports."""
    started = time.perf_counter()
    result = search_for(load_plan(config, overrides), lambda path, log: mmrl.train(path)).run()
    searching = time.perf_counter() - started
    mmrl.train(config, [*overrides, f"output={folder / 'timed'}", "train.eval_every=0"])
    write_file(folder / "cost.json", str(searching / (time.perf_counter() - started - searching)))
    return result.best


def proxy_correlation(config: Path, seed: int, count: int) -> float:
    """Of merged specialists' mean rewards with real runs' test scores, over random blends."""
    folder, rng = config.with_name("proxy"), np.random.default_rng(seed)
    plan = load_plan(config, [f"seed={seed}", f"output={folder}", "train.eval_every=0"])
    names, search = plan.stages[0].dataset_names, search_for(plan, lambda path, log: mmrl.train(path))
    search.write_pilots()
    merged, guessed, real = search.merged_scores(), [], []
    for number, weights in enumerate(rng.dirichlet(np.full(len(names), 0.5), count).round(3).tolist()):
        guessed.append(merged.of(dict(zip(names, weights, strict=True))).score)
        changes = [f"data.{index}.weight={weight}" for index, weight in enumerate(weights)]
        real.append(test_score(RunFolder(mmrl.train(plan.resolved(), [*changes, f"output={folder}/{number}"]).output)))
    return stats.spearmanr(guessed, real).statistic


def test_score(run: RunFolder) -> float:
    return fmean(main_scores(run.metrics()[-1], "test").values())


def total(metrics: list[dict], key: str, until: float = np.inf) -> float:
    return sum(row.get(key, 0) for row in metrics if row["step"] <= until)


def validation_curve(runs: list[RunFolder], aligned: list[RunFolder]) -> dict[int, float]:
    """On the samples that the aligned runs score too."""

    def rights(run: RunFolder, step: int) -> dict[tuple, float]:
        rows = read_whole_lines(run.rollouts_file("eval", step))
        return {(row["dataset"], row["id"]): row["terms"]["accuracy"] for row in rows}

    pairs = [(run, rights(other, 0)) for run, other in zip(runs, aligned, strict=True)]
    steps = runs[0].logged_steps("eval")
    return {step: fmean(fmean(map(rights(run, step).get, scored)) for run, scored in pairs) for step in steps}


def report_savings(uniform: list[RunFolder], aligned: list[RunFolder]) -> None:
    *_, goal = validation_curve(uniform, aligned).values()
    curve = validation_curve(aligned, aligned)
    print(f"Validation by step: {', '.join(f'{step}: {score:.3f}' for step, score in curve.items())}")
    if (step := next((step for step, score in curve.items() if score >= goal), None)) is not None:
        rollouts, seconds = (
            sum(total(run.metrics(), key, step) for run in aligned) / sum(total(run.metrics(), key) for run in uniform)
            for key in ("rollouts", "seconds")
        )
        print(f"Uniform's final {goal:.3f} takes {rollouts:.0%} of its rollouts, and {seconds:.0%} of its time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 110))
    parser.add_argument("--ways", nargs="+", default=["uniform", "best", *ONLINE], help="the first is the baseline")
    parser.add_argument("--clean", action="store_true", help="only the datasets whose labels are right")
    parser.add_argument("--proxy", type=int, metavar="BLENDS", help="compare merged models with real runs instead")
    parser.add_argument("--real", type=Path, nargs=2, metavar="FOLDER", help="of the plates and the steel defects")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/mixture"))
    arguments = parser.parse_args()
    out, by_seed = arguments.out.absolute() / ("real" if arguments.real else "generated"), []
    source = real_config(*arguments.real, out) if arguments.real else Path(__file__).with_suffix(".yaml")
    for seed in arguments.seeds:
        config = write_config(source, out / str(seed), seed, arguments.clean)
        if arguments.proxy:
            print(f"Seed {seed}: Spearman's correlation is {proxy_correlation(config, seed, arguments.proxy):.2f}.")
        else:
            by_seed.append({way: train(config, way, seed, arguments.overrides) for way in arguments.ways})
    if by_seed:
        report(by_seed, load_plan(config).stages[0].dataset_names)


def report(by_seed: list[dict[str, RunFolder]], names: list[str]) -> None:
    runs = {way: [own[way] for own in by_seed] for way in by_seed[0]}
    scores = {way: np.array(list(map(test_score, own))) for way, own in runs.items()}

    baseline = next(iter(scores.values()))
    print(
        "| Weights | Test score | Over the first | Gap closed | Random labels | Seconds | Each seed |\n"
        + "|---" * 7
        + "|"
    )
    for way, own in runs.items():
        metrics = [row for run in own for row in run.metrics()]
        drawn = sum(total(metrics, f"data/{name}/prompts") for name in names if name.startswith("random"))
        noise = drawn / sum(stage.train.steps * stage.train.prompts_per_step for run in own for stage in run.stages())
        closed = f"{(scores[way] - baseline).mean() / (scores['best'] - baseline).mean():.0%}" if "best" in runs else ""
        cells = [way, f"{scores[way].mean():.3f}", with_interval(scores[way] - baseline), closed, f"{noise:.0%}"]
        cells += [f"{total(metrics, 'seconds') / len(own):.1f}", ", ".join(f"{score:.2f}" for score in scores[way])]
        print(f"| {' | '.join(cells)} |")
    if {"alignment", "bandit"} <= runs.keys():
        print(f"Alignment over the bandit: {with_interval(scores['alignment'] - scores['bandit'])}")
    if {"alignment", "uniform"} <= runs.keys():
        report_savings(runs["uniform"], runs["alignment"])
    if "search" in runs:
        costs = [read_json(run.path.with_name(f"{run.path.name}-search") / "cost.json") for run in runs["search"]]
        print(f"A search takes {fmean(costs):.1f} times as long as a run, and at most {max(costs):.1f}.")


if __name__ == "__main__":
    main()
