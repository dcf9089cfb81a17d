"""VLM-RL on highway-env, with SigLIP for CLIP. Does its score tell crashed frames from clear ones, and then teach?"""

import random
from contextlib import closing

import numpy as np
import torch
from _trial import Figures, Trial, figures, reinforcing
from driving import SETTINGS, TASK, driver
from scipy.stats import mannwhitneyu

import mmrl
from mmrl.config.schema import Source
from mmrl.datasets.loading import load_dataset
from mmrl.media.probe import stored_image
from mmrl.models.frame_scorer import FrameScorer
from mmrl.tasks.driving import MANOEUVRES, Driving

JUDGE = {
    "frame_model": "google/siglip-base-patch16-224",
    "good_frame": "the road is clear with no car accidents",
    "bad_frame": "two cars have collided with each other on the road",
}
STEPS = 10


def last_frames(trial: Trial, path: str) -> tuple[list[str], np.ndarray]:
    """Of random plans; and whether each has crashed."""
    rng, frames, crashed = random.Random(0), [], []
    with closing(Driving(processes=1)) as task:
        for sample in load_dataset(Source(path=path), task).samples:
            with closing(task.environment(sample, mmrl.Context("eval", None, str))) as episode:
                episode.reset()
                step = episode.step(" ".join(rng.choices(MANOEUVRES, k=5)))
            frames.append(stored_image(step.last_seen[0], trial.folder / "frames").path)
            crashed.append(bool(step.call["info"]["crashed"]))
    return frames, np.array(crashed)


def compare(trial: Trial) -> Figures:
    frames, crashed = last_frames(trial, seeds := trial.data("driving", 8 * STEPS, "train"))
    badness = np.array(FrameScorer(*JUDGE.values(), torch.device("cpu")).badness(frames))
    separation = mannwhitneyu(badness[crashed], badness[~crashed]).statistic / crashed.sum() / (~crashed).sum()
    data = TASK | {"train": seeds, "eval": trial.data("driving", 200, "eval"), "rewards": {"accuracy": 0}}
    train = reinforcing("vlm-rl", STEPS, 2e-4, frame_range=np.quantile(badness, [0.1, 0.9]).tolist(), **JUDGE)
    result = trial.train("vlm-rl", driver(trial), data, train, **SETTINGS)
    ours = figures(result.after, "collision", "progress") | {"AUC for crashes": separation}
    return {"vlm-rl": ours, "cold start": figures(result.before, "collision", "progress")}
