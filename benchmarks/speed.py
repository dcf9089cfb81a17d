"""Seconds per GRPO step and peak memory, for mmrl and TRL on the same work. Run it on a quiet machine.

    pip install -e ".[benchmark]"
    python benchmarks/speed.py short long       # SmolVLM2-256M on a CPU; without names, every such workload
    python benchmarks/speed.py qwen3.5          # random weights in the shape of Qwen3.5-0.8B, on a CPU
    python benchmarks/speed.py gpu              # random weights in the shape of Qwen2.5-VL-3B; --toy tries it on a CPU
    python benchmarks/speed.py gpu-qwen3.5      # the same in the shape of Qwen3.5-4B

Rewards are random, so no group ties. On a CPU, responses have a fixed length.
"""

import argparse
import json
import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import gpu
from floor import floor_seconds
from trainers import run_mmrl, run_plain, run_swift, run_trl
from workloads import Workload, in_own_process, write_random_model

WORKLOADS = {
    "short": Workload("16 tokens"),
    "long": Workload("128 tokens", tokens=128),
    "kl": Workload("KL on", kl=0.04),
    "prompts": Workload("4 prompts a step", prompts=4),
    "tower": Workload("Vision tower training", train_vision=True),
    "tiles": Workload("A 5-tile image", side=1024),
    "text": Workload("Text only, 128 tokens", side=0, tokens=128),
    "video": Workload("8-frame video", frames=8, baseline="plain path"),
    "qwen3.5": Workload(
        "Qwen3.5-0.8B, 32 tokens", tokens=32, side=640, height=480, shape="Qwen3.5-0.8B", sequences_per_pass=4
    ),
    "distill": Workload("Distilling the 500M, 16 tokens", teacher="HuggingFaceTB/SmolVLM2-500M-Video-Instruct"),
    "cached": Workload("The image cached", cached=True, baseline=None),
    "tied": Workload("The group tied", tied=True, baseline=None),
}
BASELINES = {"TRL": run_trl, "plain path": run_plain}
COLUMNS = "Workload|Baseline (sampling + learning)|mmrl|Floor|Ratio (sampling, learning)|Peak GB, baseline / mmrl"


def measure(work: Workload, steps: int, cold_baseline: bool, swift: str | None, folder: Path) -> dict:
    def timed(runner, warm_up: int, steps: int) -> dict:
        result = in_own_process(runner, work, data, warm_up + steps)
        return result | {"phases": [fmean(phase) for phase in zip(*result["steps"][warm_up:], strict=True)]}

    os.environ.update(MMRL_CACHE=str(folder.with_name("cache")), MMRL_FEATURE_CACHE_MB="4096")  # in use, but empty
    data = work.data(steps + 1, folder)
    if work.shape:
        work = replace(work, model=str(folder.with_name("model")))
        in_own_process(write_random_model, work)
    result = {"title": work.title, "mmrl": timed(run_mmrl, 1, steps)}
    result["floor"] = in_own_process(floor_seconds, work)
    if work.baseline:
        result["baseline"] = timed(BASELINES[work.baseline], *((0, 1) if cold_baseline else (1, steps)))
    if swift:
        result["swift"] = timed(partial(run_swift, swift), 1, steps)
    return result


def table_row(result: dict) -> str:
    def seconds(own: dict) -> str:
        return f"{sum(own['phases']):.1f} s ({own['phases'][0]:.1f} + {own['phases'][1]:.1f})"

    ours, theirs = result["mmrl"], result.get("baseline")
    cells = [result["title"], "", seconds(ours), f"{result['floor']:.1f} s", "", ""]
    if theirs:
        sampling, learning = (a / b for a, b in zip(theirs["phases"], ours["phases"], strict=True))
        cells[1] = seconds(theirs)
        cells[4] = f"{sum(theirs['phases']) / sum(ours['phases']):.1f} ({sampling:.1f}, {learning:.1f})"
        cells[5] = f"{theirs['gigabytes']:.2f} / {ours['gigabytes']:.2f}"
    row = f"| {' | '.join(cells)} |"
    if "swift" in result:
        beside_swift = {"title": "The same beside ms-swift", "mmrl": ours, "floor": result["floor"]}
        row += "\n" + table_row(beside_swift | {"baseline": result["swift"]})
    return row


def draw_chart(results: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    results = [result for result in results if "baseline" in result]
    figure = Figure(figsize=(7, 0.9 + 0.42 * len(results)), layout="constrained")
    axes = figure.subplots()
    for name, offset, colour in (("baseline", -0.2, "#b8bec6"), ("mmrl", 0.2, "#2563eb")):
        totals = [sum(result[name]["phases"]) for result in results]
        label = "TRL" if name == "baseline" else name
        bars = axes.barh([row + offset for row in range(len(results))], totals, 0.4, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(results)), [result["title"] for result in results])
    axes.set(xlabel="Seconds per step", ylim=(len(results) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)}; or one of {', '.join(gpu.WORKLOADS)}")
    parser.add_argument("--steps", type=int, default=2, help="timed steps, after one to warm up")
    parser.add_argument("--cold-baseline", action="store_true", help="time the baseline's first step alone")
    parser.add_argument("--only-mmrl", action="store_true")
    parser.add_argument("--swift", metavar="PYTHON", help="of an environment with ms-swift, for short and long")
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--results", type=Path, help="a JSON file to add to; what it has is not run again")
    parser.add_argument("--chart", type=Path, help="a picture to draw, of the results beside TRL")
    arguments = parser.parse_args()
    if len(arguments.names) == 1 and arguments.names[0] in gpu.WORKLOADS:
        work = gpu.TOY if arguments.toy else gpu.WORKLOADS[arguments.names[0]]
        with tempfile.TemporaryDirectory() as folder:
            for line in gpu.report(work, arguments.steps, arguments.cold_baseline, arguments.only_mmrl, Path(folder)):
                print(line, flush=True)
        return
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"unknown workload {unknown.pop()}")
    results = json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else {}
    conditions = [arguments.steps, arguments.cold_baseline, arguments.only_mmrl, arguments.swift]
    print(f"| {COLUMNS.replace('|', ' | ')} |\n|{'---|' * 6}")
    for name in arguments.names or WORKLOADS:
        if results.get(name, {}).get("conditions") != conditions:
            with tempfile.TemporaryDirectory() as folder:
                work = replace(WORKLOADS[name], baseline=None) if arguments.only_mmrl else WORKLOADS[name]
                results[name] = measure(
                    work, arguments.steps, arguments.cold_baseline, arguments.swift, Path(folder, "data")
                )
                results[name]["conditions"] = conditions
        print(table_row(results[name]), flush=True)
        if arguments.results:
            arguments.results.write_text(json.dumps(results))
    if arguments.chart:
        beside_trl = [name for name, work in WORKLOADS.items() if work.baseline == "TRL" and name in results]
        draw_chart([results[name] for name in beside_trl], arguments.chart)


if __name__ == "__main__":
    main()
