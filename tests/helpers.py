"""Small builders that many tests share."""

import contextlib
import io
import json
import socket
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import yaml
from PIL import Image
from safetensors.numpy import load_file

import mmrl.cli
from mmrl.config.schema import Source, TaskSettings
from mmrl.datasets.loading import load_dataset
from mmrl.media.view import Dialect, View
from mmrl.objectives.objective import build_objective
from mmrl.records.fields import to_sample
from mmrl.scoring.registry import load_task
from mmrl.scoring.rubric import Rubric
from mmrl.training.method import load_plan

ROOT = Path(__file__).resolve().parents[1]
SHARED_FAMILIES = ["tiny-smolvlm", "tiny-qwen2-vl", "tiny-qwen2.5-vl", "tiny-qwen3-vl", "tiny-internvl"]
SHARED_FAMILIES += ["tiny-qwen3-vl-moe", "tiny-qwen3.5", "tiny-qwen3.5-moe", "tiny-gemma4", "tiny-glm4v"]
SHARED_FAMILIES += ["tiny-qwen4"]
REAL_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
EFFORT = ("seconds", "images_encoded", "learner_tokens", "judge/asked")
VARIED_TASK = f"{ROOT / 'tests' / 'varied_task.py'}:Varied"


def run_cli(*arguments):
    """The command line, in this process."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["mmrl", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            mmrl.cli.main()
        except SystemExit as exit_:
            code = exit_.code
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def cli_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.code == 0, result.err
    return json.loads(result.out)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def launcher(processes):
    options = [f"--nproc-per-node={processes}", "--standalone", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", *options]


def run_two_processes(*arguments):
    return run_to_end(*launcher(2), *arguments)


def run_to_end(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1200, **options)
    assert result.returncode == 0, result.stderr[-6000:]
    return result.stdout


def save_config(config, path="c.yaml"):
    Path(path).write_text(yaml.safe_dump(config))
    return path


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def write_lines(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def noise_image(path, size=(64, 48), seed=0):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR).save(path)
    return path


def colour_records():
    """For `colour_run`."""
    shades = {"red": (220, 30, 30), "green": (30, 180, 60), "blue": (40, 60, 220)}
    for name, shade in shades.items():
        Image.new("RGB", (56, 56), shade).save(f"{name}.png")
    return [{"question": "What colour?", "image": f"{name}.png", "answer": name} for name in shades]


def load(task, path, media="all", purpose=None, options=None, **source):
    return load_dataset(Source(path=str(path), **source), load_task(task, options), media, purpose)


def grade(task, answer, response, task_options=None, style="direct", coords="pixels", **fields):
    """One response against one record's answer."""
    rubric = Rubric(TaskSettings(task=task, task_options=task_options or {}, style=style))
    sample = to_sample({"question": "?", "answer": answer, **fields}, 0, ".", "test", 1)
    sample.answer = rubric.task.read_answer(sample)
    return rubric.grade(response, sample, View(Dialect(coords), sample.size))


def reward(*arguments, **keywords):
    return grade(*arguments, **keywords).terms["accuracy"]


def tiny_config(model="tiny-qwen2.5-vl", output="run", **sections):
    """A run of a few seconds in which groups do not tie. Each keyword updates its section."""
    config = {
        "output": str(output),
        "model": {"name": model} if isinstance(model, str) else model,
        "media": {"max_pixels": 112 * 112},
        "data": [{"task": VARIED_TASK, "name": "d", "train": {"generate": 6}, "eval": {"generate": 3}}],
        "rollout": {"group_size": 4, "max_new_tokens": 6},
        "train": {"steps": 3, "prompts_per_step": 2, "lr": 1e-3, "eval_every": 0},
    }
    for name, value in sections.items():
        config[name] = config.get(name, {}) | value if isinstance(value, dict) else value
    return config


def objective_of(rollout=(), teacher=None, **train):
    return build_objective(load_plan(tiny_config(train=train, rollout=dict(rollout), teacher=teacher)).stages[0])


def numbered_clip(path, times, codec="libx264", size=(64, 48), options=None, container=None, rate=25):
    """A video whose frame i comes on at times[i], and shows its number as eight bars."""
    import av  # here, so that the GPU tests run without it

    with av.open(str(path), "w", options=container or {}) as file:
        stream = file.add_stream(codec, rate, options or {})
        stream.width, stream.height = size
        if Path(path).suffix not in (".avi", ".wmv"):
            stream.codec_context.time_base = Fraction(1, 1000)
        tick = stream.codec_context.time_base or Fraction(1, rate)
        for number, second in enumerate(times):
            bars = Image.fromarray(np.unpackbits(np.uint8([number % 256]))[None] * 255)
            frame = av.VideoFrame.from_image(bars.resize(size, Image.Resampling.NEAREST).convert("RGB"))
            frame.pts, frame.time_base = round(second / tick), tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return Path(path).absolute()


def frame_number(file):
    bars = np.asarray(file.load().convert("L").resize((8, 1), Image.Resampling.BOX))
    return int(np.packbits(bars > 127)[0])


def outcome(folder):
    rows = [
        {key: value for key, value in row.items() if not key.startswith(EFFORT)}
        for row in read_lines(f"{folder}/metrics.jsonl")
    ]
    weights = load_file(next(Path(folder, "final").glob("*.safetensors")))
    responses = {
        path.name: [row["response"] for row in read_lines(path)] for path in Path(folder, "rollouts").iterdir()
    }
    return rows, {name: weight.tobytes() for name, weight in weights.items()}, responses
