"""How long scoring takes: `mmrl score` beside pycocotools on COCO-shaped files, and a step whose reward waits.

python benchmarks/scoring.py [--images 5000]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import peers

import mmrl

WAITING_TASK = """
import time
from mmrl import Task
class Waiting(Task[str]):
    def answer_text(self, response): return f"[{response}]"
    def parse(self, text, sample, view): return text
    def reward(self, prediction, sample):
        time.sleep(0.25)
        return len(prediction) % 2
"""


def write_coco(folder: Path, images: int, detections: int | None) -> None:
    """80 classes and 7.5 objects an image, with one detection for each object, or this many for each image."""
    rng, labels, results = random.Random(0), [], []

    def anywhere() -> list[float]:
        width, height = rng.uniform(10, 250), rng.uniform(10, 200)
        return [round(v, 1) for v in (rng.uniform(0, 640 - width), rng.uniform(0, 480 - height), width, height)]

    for image in range(images):
        present = rng.choices(range(80), [30] + [1] * 79, k=3)
        objects = [
            {"image_id": image, "category_id": rng.choice(present), "bbox": anywhere()}
            for _ in range(rng.randint(1, 14))
        ]
        for item in objects:
            labels.append(item | {"id": len(labels) + 1, "area": item["bbox"][2] * item["bbox"][3], "iscrowd": 0})
        for number in range(detections or len(objects)):
            item = objects[number % len(objects)]
            box = [round(abs(v + rng.gauss(0, 4)), 1) for v in item["bbox"]] if rng.random() < 0.7 else anywhere()
            results.append(item | {"bbox": box, "score": rng.random() / (1 + number // len(objects))})
    listed = [{"id": image, "file_name": f"{image}.jpg", "width": 640, "height": 480} for image in range(images)]
    categories = [{"id": number, "name": f"class {number}"} for number in range(80)]
    content = {"info": {}, "images": listed, "annotations": labels, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(content))
    (folder / "results.json").write_text(json.dumps(results))


def seconds(folder: Path, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def waiting_step(folder: Path) -> float:
    """Of 32 different responses."""
    (folder / "waiting.py").write_text(WAITING_TASK)
    (folder / "questions.jsonl").write_text('{"question": "?", "answer": "a"}\n' * 4)
    config = {
        "output": folder / "run",
        "model": {"name": "tiny-qwen2.5-vl"},
        "data": [{"task": f"{folder}/waiting.py:Waiting", "train": folder / "questions.jsonl"}],
        "rollout": {"group_size": 8, "max_new_tokens": 4},
        "train": {"steps": 5, "prompts_per_step": 4},
    }
    return median(row["seconds/reward"] for row in mmrl.train(config).metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    images = parser.parse_args().images
    score = "-m mmrl score --task detection --data labels.json --predictions results.json".split()
    pycocotools = [peers.__file__, "coco", "labels.json", "results.json"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| Images | Detections an image | mmrl, with intervals | pycocotools |\n|---|---|---|---|")
        for count, detections in ((images // 10, None), (images, None), (images, 100)):
            write_coco(folder, count, detections)
            ours, theirs = seconds(folder, *score), seconds(folder, *pycocotools)
            print(f"| {count:,} | {detections or 7.5} | {ours:.1f} s | {theirs:.1f} s |", flush=True)
        print(f"32 rewards that each wait 0.25 s: {waiting_step(folder):.2f} s a step")


if __name__ == "__main__":
    main()
