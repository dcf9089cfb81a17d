"""What video costs: decoding a long file against a short one, and T-GRPO against GRPO. Run it on a quiet machine.

python benchmarks/video.py decoding
python benchmarks/video.py t-grpo
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import av
import numpy as np
from PIL import Image
from workloads import GROUP, LEARNING_RATE, MODEL, RANK, Noise, in_own_process

import mmrl
from mmrl.datasets.generation import generate_dataset
from mmrl.media.frame_store import FrameStore
from mmrl.media.geometry import Size
from mmrl.media.video import Clip

RATE, SECONDS_PER_KEYFRAME = 25, 10
CLIPS, TOKENS = 3, 16


def write_shot(path: Path) -> None:
    """Ten seconds of 720p H.264 that pan over noise, with one keyframe."""
    noise = np.random.default_rng(0).integers(0, 256, (180, 600, 3), dtype=np.uint8)
    landscape = Image.fromarray(noise).resize((2400, 720), Image.Resampling.BICUBIC)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", RATE, {"preset": "veryfast", "g": "1000", "sc_threshold": "0"})
        stream.width, stream.height = 1280, 720
        for index in range(RATE * SECONDS_PER_KEYFRAME):
            file.mux(stream.encode(av.VideoFrame.from_image(landscape.crop((3 * index, 0, 3 * index + 1280, 720)))))
        file.mux(stream.encode())


def write_repeated(shot: Path, path: Path, minutes: int) -> None:
    with av.open(path, "w") as file:
        stream = None
        for repeat in range(minutes * 60 // SECONDS_PER_KEYFRAME):
            with av.open(shot) as source:
                stream = stream or file.add_stream_from_template(source.streams.video[0])
                for packet in (packet for packet in source.demux() if packet.size):
                    shift = int(repeat * SECONDS_PER_KEYFRAME / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    file.mux(packet)


def take_frames(path: Path) -> tuple[float, float]:
    """Seconds from an empty cache to sixteen frames, and the decoding process's peak megabytes."""
    with tempfile.TemporaryDirectory() as os.environ["MMRL_CACHE"]:
        started, store = time.perf_counter(), FrameStore()
        assert len(store.frames(store.probe(Clip(str(path))), 16, Size(448, 252)).files) == 16
        seconds = time.perf_counter() - started
    del store
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def decoding(folder: Path) -> None:
    in_own_process(write_shot, folder / "shot.mp4")  # a child's peak memory starts from its parent's
    costs = {}
    for minutes in (2, 20):
        path = folder / f"{minutes}.mp4"
        in_own_process(write_repeated, folder / "shot.mp4", path, minutes)
        seconds, megabytes = costs[minutes] = [
            median(column) for column in zip(*(in_own_process(take_frames, path) for _ in range(3)), strict=True)
        ]
        print(f"{minutes} minutes, {path.stat().st_size / 1e6:.0f} MB: {seconds:.2f} s, {megabytes:.0f} MB of memory")
    print(f"Ratios: time {costs[20][0] / costs[2][0]:.2f}, memory {costs[20][1] / costs[2][1]:.2f}")


def step_seconds(data: Path, method: str) -> tuple[float, float]:
    """Of steps on new clips, and of a second pass over them, when their features are cached."""
    config = {
        "output": data.parent / method,
        "model": {"name": MODEL, "lora": {"rank": RANK}, "device": "cpu", "dtype": "float32"},
        "media": {"max_pixels": 512 * 512, "max_frames": 8},
        "data": [{"task": f"{Path(__file__).with_name('workloads.py')}:RandomReward", "train": data}],
        "rollout": {"group_size": GROUP, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS},
        "train": {"method": method, "steps": 2 * CLIPS, "prompts_per_step": 1, "lr": LEARNING_RATE},
    }
    rows = mmrl.train(config).metrics
    assert [row["images_encoded"] for row in rows] == [8] * CLIPS + [0] * CLIPS and all(r["grad_norm"] for r in rows)
    return fmean(row["seconds"] for row in rows[1:CLIPS]), fmean(row["seconds"] for row in rows[CLIPS:])


def t_grpo(folder: Path) -> None:
    data = generate_dataset(Noise(frames=8), CLIPS, folder, seed=0)
    plain, temporal = (in_own_process(step_seconds, data, method) for method in ("grpo", "t-grpo"))
    for case, ours, theirs in zip(("new clips", "cached features"), temporal, plain, strict=True):
        print(f"{case}: GRPO {theirs:.1f} s, T-GRPO {ours:.1f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["decoding", "t-grpo"])
    with tempfile.TemporaryDirectory() as scratch:
        {"decoding": decoding, "t-grpo": t_grpo}[parser.parse_args().part](Path(scratch))
