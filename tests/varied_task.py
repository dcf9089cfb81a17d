"""A user's own task whose reward differs between nearly any two responses, so that a random model has gradients."""

import zlib

from PIL import Image

from mmrl import Example, Task


class Varied(Task[str]):
    def answer_text(self, response):
        return f"[{response}]"

    def parse(self, text, sample, view):
        return text

    def reward(self, prediction, sample):
        return zlib.crc32(prediction.encode()) % 1000 / 1000

    def generate(self, rng):
        size = (rng.randint(40, 200), rng.randint(40, 200))
        image = Image.frombytes("RGB", (4, 4), rng.randbytes(48)).resize(size)
        return Example("What is this?", rng.choice(["red", "blue"]), [image])
