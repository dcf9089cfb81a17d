"""The work that the speed benchmarks share: random pictures, random rewards, and responses of a set length."""

import multiprocessing
import os
import random
import resource
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

import mmrl
from mmrl.datasets.generation import generate_dataset

os.environ.setdefault("MMRL_FEATURE_CACHE_MB", "0")  # the pictures are seeded, and an earlier run must not help
MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
QUESTION = "Describe this picture in detail."
GROUP, RANK, LEARNING_RATE = 8, 16, 1e-5


@dataclass(frozen=True)
class Workload:
    """Unless it says otherwise: rank-16 LoRA on the language model, no KL, and one new picture a step."""

    title: str
    tokens: int = 16
    least_tokens: int | None = None  # if responses may be shorter than `tokens`
    prompts: int = 1
    side: int = 512  # of each picture; 0 for text alone
    height: int | None = None  # if a picture is not square
    varied: bool = False  # pictures' areas vary by a third around the square's, and their shapes up to 2:1
    frames: int = 0
    kl: float = 0.0
    teacher: str | None = None  # to distil, in the place of GRPO
    train_vision: bool = False
    cached: bool = False  # every step has the same picture
    tied: bool = False
    baseline: str | None = "TRL"
    vllm: bool = False  # for TRL
    sequences_per_pass: int = GROUP  # for TRL: as many as fit the memory
    checkpointing: bool = False  # for TRL
    shape: str | None = None  # of a model with random weights, which takes the place of `model`
    model: str = MODEL
    device: str = "cpu"
    dtype: str = "float32"

    def data(self, steps: int, folder: Path) -> Path:
        count = self.prompts * (1 if self.cached else steps)
        return generate_dataset(Noise(self.side, self.frames, self.varied, self.height), count, folder, seed=0)

    def config(self, data: Path, steps: int, output: Path) -> dict:
        model = {"name": self.model, "lora": {"rank": RANK}, "train_vision": self.train_vision}
        method = {"method": "distill" if self.teacher else "grpo", "lr": LEARNING_RATE, "kl": self.kl}
        return {
            "output": output,
            "teacher": {"model": self.teacher} if self.teacher else None,
            "model": model | {"device": self.device, "dtype": self.dtype, "compile": self.device == "cuda"},
            "media": {
                "max_pixels": max(self.side, 64) ** 2 * (2 if self.varied else 1),
                "max_frames": max(self.frames, 1),
            },
            "data": [{"task": f"{__file__}:{'SameReward' if self.tied else 'RandomReward'}", "train": data}],
            "rollout": {
                "group_size": GROUP,
                "min_new_tokens": self.least_tokens or self.tokens,
                "max_new_tokens": self.tokens,
            },
            "train": {"steps": steps, "prompts_per_step": self.prompts} | method,
        }


@dataclass
class Noise(mmrl.Task):
    """Pictures, or clips whose frames all differ."""

    side: int = 512
    frames: int = 0
    varied: bool = False
    height: int | None = None
    parse = reward = None

    def generate(self, rng: random.Random) -> mmrl.Example:
        def picture() -> Image.Image:
            area, ratio = (rng.uniform(2 / 3, 4 / 3), 2 ** rng.uniform(-1, 1)) if self.varied else (1, 1)
            size = (round(self.side * (area * ratio) ** 0.5), round((self.height or self.side) * (area / ratio) ** 0.5))
            return Image.frombytes("RGB", (8, 8), rng.randbytes(192)).resize(size)

        if self.frames:
            return mmrl.Example(QUESTION, "?", video=[picture() for _ in range(self.frames)])
        return mmrl.Example(QUESTION, "?", [picture()] if self.side else [])


class RandomReward(mmrl.Task[str]):
    def answer_text(self, response: str) -> str:
        return f"[{response}]"

    def parse(self, text: str, sample: mmrl.Sample, view: mmrl.View) -> str:
        return text

    def reward(self, prediction: str, sample: mmrl.Sample) -> float:
        return random.Random(prediction).random()


class SameReward(RandomReward):
    def reward(self, prediction: str, sample: mmrl.Sample) -> float:
        return 1.0


def write_random_model(work: Workload) -> None:
    """In bfloat16, as the real one is stored, and with its tiny model's processor."""
    import torch
    import transformers
    from fits import MODELS

    from mmrl.models import stand_in
    from mmrl.models.tiny import TINY_MODELS

    config, (tiny, processor) = MODELS[work.shape], TINY_MODELS["tiny-qwen3.5"]()
    for ours, theirs in ((config, tiny), (config.text_config, tiny.text_config)):
        ours.update({name: value for name, value in theirs.to_dict().items() if name.endswith("_token_id")})
    torch.manual_seed(0)
    with torch.device(work.device):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    stand_in.save(model, processor, Path(work.model))


def in_own_process(function, *arguments):
    """So that it has a peak memory of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peak_gigabytes(device: str = "cpu") -> float:
    if device == "cuda":
        import torch

        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
