"""Seconds to sample six-turn episodes, from the cache and by reading the history anew. Run it on a quiet machine.

    python benchmarks/turns.py

SmolVLM2-256M writes 16 tokens a turn, and gets a new 512-pixel crop after each of the first five. Every way of sampling
runs in the same turn loop and reads the prompt once for the group, and all give the same tokens.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from PIL import Image
from speed import MODEL

from mmrl import Box, Environment, Observation, Step
from mmrl.config.schema import MediaSettings, ModelSettings, RolloutSettings
from mmrl.media.geometry import Size
from mmrl.media.probe import ImageFile, stored_image
from mmrl.models.chat import conversation
from mmrl.models.loading import load_policy
from mmrl.rollout.distribution import Distribution, Sampling
from mmrl.rollout.episode import Episode, Group
from mmrl.rollout.local import local_sampler
from mmrl.rollout.loop import TurnLoop

TURNS, TOKENS = 6, 16


class Crops(Environment):
    """Shows a crop whatever the model writes, so that every episode has all its turns."""

    def __init__(self, image: ImageFile, seed: int) -> None:
        self._image, self._rng = image, random.Random(seed)

    def step(self, response: str) -> Step:
        corner = Box.from_xywh(self._rng.randrange(1536), self._rng.randrange(1536), 512, 512)
        return Step(Observation(media=[self._image._replace(region=corner, size=Size(512, 512))]))


class Rereading:
    """A session that starts afresh at every turn."""

    def __init__(self, sampler, group: Group, sampling: Sampling, keeps_features: bool) -> None:
        self._start, self._group = lambda: sampler.start([group], sampling), group
        self._keeps_features = keeps_features

    def sample_turn(self, episodes: list[Episode]) -> None:
        for segment in (self._group.prompt, *(turn for episode in episodes for turn in episode.turns)):
            for picture in () if self._keeps_features else segment.pictures:
                picture.features = None
        self._start().sample_turn(episodes)


def main(folder: Path, group_size: int) -> None:
    policy = load_policy(ModelSettings(name=MODEL, device="cpu"), MediaSettings(max_pixels=512 * 512, cache_mb=0))
    family, sampler = policy.family, local_sampler(policy)
    image = stored_image(
        Image.frombytes("RGB", (64, 64), random.Random(0).randbytes(12288)).resize((2048, 2048)), folder
    )
    sampling = Sampling(Distribution(1.0, policy.banned_ids, family.chat.stop_ids, TOKENS), TOKENS)
    sessions = {
        "warm-up": lambda group: sampler.start([group], sampling),
        "from the cache": lambda group: sampler.start([group], sampling),
        "re-reading tokens and images": lambda group: Rereading(sampler, group, sampling, False),
        "re-reading tokens, with image features kept": lambda group: Rereading(sampler, group, sampling, True),
    }
    seconds, tokens = {}, {}
    for name, session in sessions.items():
        prompt = family.prompt(conversation(None, "Describe this picture in detail.", 1), [image])
        group = Group(prompt, [Episode((seed,), environment=Crops(image, seed)) for seed in range(group_size)])
        loop = TurnLoop(family, RolloutSettings(max_new_tokens=TOKENS), 1 if name == "warm-up" else TURNS, folder)
        started, policy.images_encoded = time.perf_counter(), 0
        loop.run(session(group), [group])
        seconds[name], tokens[name] = time.perf_counter() - started, [episode.ids for episode in group.episodes]
        if name != "warm-up":
            ratio, same = seconds[name] / seconds["from the cache"], tokens[name] == tokens["from the cache"]
            print(
                f"{name}: {seconds[name]:.1f} s, {policy.images_encoded} images, ratio {ratio:.2f}, same tokens: {same}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--group-size", type=int, default=4)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().group_size)
