"""How cost grows with the group, with the responses' length, and over a long run. Run it on a quiet machine."""

import tempfile
import threading
import time
from pathlib import Path

import psutil
from workloads import Workload, in_own_process, peak_gigabytes

import mmrl

TINY = "tiny-qwen2.5-vl"


def last_step(work: Workload, *overrides: str) -> tuple[float, float]:
    """The seconds of a second step, and the peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        config = work.config(work.data(2, Path(folder, "data")), 2, Path(folder, "run"))
        return mmrl.train(config, *overrides).metrics[-1]["seconds"], peak_gigabytes()


def memory_over(steps: int) -> dict[int, float]:
    """Resident megabytes every 100 steps. Each step has new pictures, and the feature cache is soon full."""
    work, readings = Workload("", side=112, prompts=2, tokens=8, model=TINY), {}
    with tempfile.TemporaryDirectory() as folder:
        config = work.config(work.data(steps, Path(folder, "data")), steps, Path(folder, "run"))

        def watch() -> None:
            for step in range(100, steps + 1, 100):
                while not Path(folder, f"run/rollouts/step-{step:06d}.jsonl").exists():
                    time.sleep(0.01)
                readings[step] = round(psutil.Process().memory_info().rss / 1e6)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        mmrl.train(config, "media.cache_mb=1")
        watcher.join()
    return readings


def main() -> None:
    for size in (8, 80):
        seconds, gigabytes = in_own_process(last_step, Workload(""), f"rollout.group_size={size}")
        print(f"SmolVLM2, a group of {size}, 16 tokens each: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)
    for tokens in (8, 700, 7000):
        work, one_pass = Workload("", side=112, tokens=tokens, model=TINY), "train.micro_batch_tokens=20000"
        _, gigabytes = in_own_process(last_step, work, "rollout.group_size=2", one_pass)
        print(f"{TINY}, two responses of {tokens} tokens in one pass: {gigabytes * 1000:.0f} MB", flush=True)
    print(f"{TINY}, MB by step: {in_own_process(memory_over, 500)}")


if __name__ == "__main__":
    main()
