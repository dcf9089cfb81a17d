"""Tasks that give a run one fault each. Their questions tell nothing, so a taught model guesses a colour."""

from mmrl import Example, Task

COLOURS = ["red", "green", "blue", "yellow"]


class Lucky(Task[str]):
    def parse(self, text, sample, view):
        return text

    def reward(self, prediction, sample):
        return float(prediction == sample.answer)

    def generate(self, rng):
        return Example("Which?", rng.choice(COLOURS))


class Constant(Lucky):
    def reward(self, prediction, sample):
        return 0.5


class Picky(Lucky):
    def parse(self, text, sample, view):
        return text if text == "red" else None


class Flattered(Lucky):
    """A term pays for a word that is no more often right than another."""

    def extra_terms(self):
        return {"flattery": 2.0}

    def extra_rewards(self, response, prediction, sample):
        return {"flattery": float(prediction == "red")}

    def reward(self, prediction, sample):
        return 0.25


class Rut(Lucky):
    """Something that the model knows earns a little, and nothing that it tries earns more."""

    def reward(self, prediction, sample):
        return 0.4 * (prediction == "red")
