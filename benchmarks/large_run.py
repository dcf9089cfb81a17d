"""How soon the demo shows a run of 100,000 rollouts, in headless Chromium.

    python benchmarks/large_run.py

One real step's rows are repeated, in many small steps and in a few large ones.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import mmrl
from mmrl.files import read_whole_lines
from mmrl.runs.run_folder import RunFolder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from visiting import browser

ROLLOUTS, GROUP = 100_000, 8
ONE_STEP = "stages=[]", "train={steps: 1, prompts_per_step: 4}", "data.0.train.generate=4", "data.0.eval.generate=4"


def inflated(source: Path, steps: int) -> Path:
    run = RunFolder(shutil.copytree(source, source.with_name(f"{steps}-steps")))
    rows, metrics = read_whole_lines(run.rollouts_file("step", 1)), run.metrics()[-1]
    repeated = [rows[n % len(rows)] | {"group": n // GROUP} for n in range(ROLLOUTS // steps)]
    for step in range(1, steps + 1):
        run.save_rollouts("step", step, repeated)
        if step > 1:
            run.log_step({key: value for key, value in metrics.items() if "eval/" not in key} | {"step": step})
    return run.path


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, browser() as page:
        source = mmrl.train("grounding-cpu", *ONE_STEP, f"output={folder}/source").output
        for steps in (3125, 100, 1):
            with mmrl.demo(inflated(source, steps)) as address:
                started = time.perf_counter()
                page.open(address)
                page.tab("Runs")
                page.one("#curves .plot"), page.one("#rollouts .answer")
                print(f"{steps} steps of {ROLLOUTS // steps}: {time.perf_counter() - started:.1f} s", flush=True)


if __name__ == "__main__":
    main()
