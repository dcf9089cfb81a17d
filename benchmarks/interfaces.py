"""Seconds for each command and function beside its peer, on small and large inputs. Run it on a quiet machine.

    python benchmarks/interfaces.py

A command is timed from launch to exit. A function is timed after its libraries have been imported. Caches start empty.
"""

import argparse
import contextlib
import io
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import peers
from PIL import Image
from scoring import write_coco
from workloads import MODEL, QUESTION

import mmrl

SIZES = {"start-up": (0,), "eval": (2, 48), "predict": (2, 48), "score": (100, 5000), "data check": (20, 5000)}


class Row(NamedTuple):
    interface: str
    peer: str
    ours: Callable[[], object]
    theirs: Callable[[], object]


def python(*arguments: object) -> Callable[[], object]:
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


def write_records(count: int) -> str:
    rng, rows = random.Random(0), []
    for number in range(count):
        Image.frombytes("RGB", (8, 8), rng.randbytes(192)).resize((640, 480)).save(path := Path(f"{number}.jpg"))
        rows.append(json.dumps({"image": str(path.absolute()), "question": QUESTION, "answer": "noise"}))
    Path("records.jsonl").write_text("\n".join(rows))
    return "records.jsonl"


def rows_of(name: str, count: int, model: str) -> Iterator[Row]:
    command, peer = partial(python, "-m", "mmrl"), partial(python, peers.__file__)
    if name == "start-up":
        yield Row("`mmrl --help`", "`trl --help`", command("--help"), python(Path(sys.executable).parent / "trl", "-h"))
    elif name == "score":
        write_coco(Path(), count, None)
        files, options = (
            ("labels.json", "results.json"),
            "--task detection --data labels.json --predictions results.json",
        )
        yield Row("`mmrl score`", "pycocotools", command("score", *options.split()), peer("coco", *files))
        ours = partial(mmrl.score, task="detection", data=files[0], predictions=files[1])
        yield Row("`mmrl.score`", "pycocotools", ours, partial(peers.coco, *files))
    elif name == "data check":
        records = write_records(count)
        ours = command("data", "check", "--task", "ocr", "--data", records)
        yield Row("`mmrl data check`", "`datasets`, decoding each image", ours, peer("decode", records, "arrow"))
    else:
        records, out = write_records(count), "answers.jsonl" if name == "predict" else "evals"
        settings = {
            "task": "ocr",
            "template": "{question}",
            "max_pixels": peers.SIDE**2,
            "max_new_tokens": peers.TOKENS,
        }
        options = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
        ours = command(name, model, *(["--data"] * (name == "eval")), records, *options, "--out", out)
        yield Row(f"`mmrl {name}`", "`generate`", ours, peer("generate", model, records, "theirs.json"))
        function = mmrl.evaluate if name == "eval" else mmrl.predict
        ours = partial(function, model, data=records, out=f"python-{out}", **settings)
        yield Row(
            f"`mmrl.{function.__name__}`", "`generate`", ours, partial(peers.generate, model, records, "theirs.json")
        )


def seconds(action: Callable[[], object]) -> float:
    with (
        tempfile.TemporaryDirectory() as cache,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        os.environ.update(MMRL_CACHE=cache, MMRL_FEATURE_CACHE_MB="4096")
        started = time.perf_counter()
        action()
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SIZES)}")
    arguments = parser.parse_args()
    for module in ("pycocotools.cocoeval", "mmrl.evaluation.runner", "mmrl.evaluation.offline"):
        __import__(module)
    print("| Interface | Images | Peer | Its time | mmrl | Ratio |\n" + "|---" * 6 + "|")
    for name in arguments.names or SIZES:
        for count in SIZES[name]:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                for row in rows_of(name, count, MODEL):
                    theirs, ours = seconds(row.theirs), seconds(row.ours)
                    figures = f"{theirs:.2f} s | {ours:.2f} s | {theirs / ours:.1f}"
                    print(f"| {row.interface} | {f'{count:,}' if count else ''} | {row.peer} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
