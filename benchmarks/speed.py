"""Seconds per GRPO step and peak memory, for mmrl and TRL on the same work. Run it on a quiet machine.

    pip install -e ".[benchmark]"
    python benchmarks/speed.py

Both train rank-16 LoRA on SmolVLM2-256M's language model in float32, without KL or activation checkpointing.
Each step has one new 512-pixel image and 8 responses of a fixed length. Rewards are random, so no group ties.
"""

import argparse
import json
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

import mmrl
from mmrl.datasets.generation import generate_dataset
from mmrl.scoring.registry import load_task

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
QUESTION = "Describe this picture in detail."
GROUP, RANK, LEARNING_RATE = 8, 16, 1e-5


class RandomReward(mmrl.Task[str]):
    def question(self, sample: mmrl.Sample) -> str:
        return QUESTION

    def answer_text(self, response: str) -> str:
        return f"[{response}]"

    def parse(self, text: str, sample: mmrl.Sample, view: mmrl.View) -> str:
        return text

    def reward(self, prediction: str, sample: mmrl.Sample) -> float:
        return random.Random(prediction).random()


def run_mmrl(data: Path, tokens: int, steps: int) -> dict[str, float]:
    output = data.parent / f"mmrl-{tokens}"
    config = {
        "output": output,
        "model": {"name": MODEL, "lora": {"rank": RANK}, "device": "cpu", "dtype": "float32"},
        "media": {"max_pixels": 512 * 512},
        "data": [{"task": f"{__file__}:RandomReward", "train": data}],
        "rollout": {"group_size": GROUP, "min_new_tokens": tokens, "max_new_tokens": tokens},
        "train": {"steps": steps, "prompts_per_step": 1, "lr": LEARNING_RATE},
    }
    rows = mmrl.train(config).metrics
    assert all((row["completion_tokens"], row["images_encoded"]) == (GROUP * tokens, 1) for row in rows)
    for path in (output / "rollouts").glob("step-*"):  # equal responses would be learned once
        assert len({json.loads(line)["response"] for line in path.read_bytes().splitlines()}) == GROUP
    phases = {key: fmean(row[key] for row in rows[1:]) for key in ("seconds", "seconds/rollout", "seconds/learn")}
    return {**phases, "logprob_gap": max(row["logprob_gap"] for row in rows), "gigabytes": peak_gigabytes()}


def run_trl(data: Path, tokens: int, steps: int) -> dict[str, float]:
    import datasets
    import peft
    import torch
    import transformers
    import trl
    from PIL import Image

    processor = transformers.AutoProcessor.from_pretrained(MODEL, do_image_splitting=False, size={"longest_edge": 512})
    model = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    images = [Image.open(path) for path in sorted(data.parent.glob("images/*.png"))]
    assert processor.image_processor(images[:1], return_tensors="pt")["pixel_values"].shape == (1, 1, 3, 512, 512)
    seconds = []

    class Stopwatch(transformers.TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            seconds.append(-time.perf_counter())

        def on_step_end(self, *_: object, **__: object) -> None:
            seconds[-1] += time.perf_counter()

    def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
        assert [len(ids) for ids in completion_ids] == [tokens] * GROUP
        return [random.random() for _ in completion_ids]

    settings = trl.GRPOConfig(
        output_dir=str(data.parent / f"trl-{tokens}"),
        max_steps=steps,
        per_device_train_batch_size=GROUP,
        num_generations=GROUP,
        max_completion_length=tokens,
        generation_kwargs={"min_new_tokens": tokens, "suppress_tokens": [processor.image_token_id], "use_cache": True},
        learning_rate=LEARNING_RATE,
        beta=0.0,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    prompt = [{"role": "user", "content": QUESTION}]
    trl.GRPOTrainer(
        model,
        reward,
        settings,
        train_dataset=datasets.Dataset.from_list([{"prompt": prompt, "image": image} for image in images]),
        processing_class=processor,
        peft_config=peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=r".*text_model.*_proj"),
        callbacks=[Stopwatch()],
    ).train()
    return {"seconds": fmean(seconds[1:]), "gigabytes": peak_gigabytes()}


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, nargs="+", default=[16, 128], help="response lengths")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one to warm up")
    parser.add_argument("--only-mmrl", action="store_true")
    arguments = parser.parse_args()
    runners = {"mmrl": run_mmrl} | ({} if arguments.only_mmrl else {"TRL": run_trl})
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        data = generate_dataset(load_task("counting"), arguments.steps + 1, Path(folder), seed=0)
        for tokens in arguments.tokens:
            results = {}
            for name, runner in runners.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # its own peak memory
                    results[name] = process.submit(runner, data, tokens, arguments.steps + 1).result()
                lines.append(f"{tokens} tokens, {name}: " + ", ".join(f"{k} {v:.3g}" for k, v in results[name].items()))
            if "TRL" in results:
                ours, theirs = results["mmrl"], results["TRL"]
                speed, memory = theirs["seconds"] / ours["seconds"], ours["gigabytes"] / theirs["gigabytes"]
                lines.append(f"{tokens} tokens: mmrl is {speed:.1f} times as fast, in {memory:.2f} of the memory")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
