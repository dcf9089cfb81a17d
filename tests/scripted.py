"""The real turn loop, environments and scoring, with the test writing the model's responses."""

import json
from pathlib import Path

from helpers import noise_image, tiny_config, write_lines

from mmrl.judge.judge import Judge
from mmrl.parallel.world import World
from mmrl.rollout.harness import Harness
from mmrl.rollout.sampler import Sampler
from mmrl.runs.run_folder import RunFolder
from mmrl.sequences.distribution import Distribution, Sampling
from mmrl.sequences.episode import Turn
from mmrl.training.collect.collector import Collector
from mmrl.training.collect.logs import step_summary
from mmrl.training.context import RunContext
from mmrl.training.method import load_plan
from mmrl.training.preflight import prepare

MIXED, ALL_WRONG = ["yes", "no", "no", "no"], ["no"] * 4


def question(answer="yes", **fields):
    return {"question": "Is it?", "answer": answer, "image": noise_image("a.png").name, **fields}


def column(rows, key):
    return [row.get(key) for row in rows]


def call(tool, **arguments):
    return json.dumps({"tool": tool, **arguments})


class Script:
    """A session that says each episode's lines in turn. A line may be a function, which is called when it is due."""

    def __init__(self, family, lines):
        self._family, self._lines = family, {episode: iter(own) for episode, own in lines.items()}

    def sample_turn(self, episodes):
        for episode in episodes:
            line = next(self._lines[episode])
            episode.turns.append(Turn(self._family.chat.reply_ids(line(episode) if callable(line) else line)))


class ScriptedSampler(Sampler):
    """Each episode that it meets takes the next responses, which are a text or a list of them."""

    images_encoded, on_cpu = 0, True

    def __init__(self, family):
        self._family, self.responses, self.sampled = family, [], []

    def start(self, groups, sampling):
        self.sampled += groups
        lines = {episode: self.responses.pop(0) for group in groups for episode in group.episodes}
        return Script(self._family, {e: [own] if isinstance(own, str) else own for e, own in lines.items()})


class Bench:
    """One record under one config."""

    def __init__(self, task, record, train=(), rollout=(), model="tiny-qwen3-vl", coords=None, judge=None, **dataset):
        data = [{"task": task, "train": str(write_lines("bench.jsonl", [record])), **dataset}]
        rollout, train = {"max_new_tokens": 500, **dict(rollout)}, {"prompts_per_step": 1, **dict(train)}
        config = tiny_config({"name": model, "coords": coords}, data=data, train=train, rollout=rollout)
        plan = load_plan(config | {"judge": judge})
        plan, ((self.entry,),), self.family, _ = prepare(plan, Path("data"), Path("views"))
        config = plan.stages[0]
        self.harness = Harness(self.family, config.rollout, "train", Path("views"))
        self.sampler = ScriptedSampler(self.family)
        judge = judge and Judge(config.judge, config.media, Path("judge"))
        context = RunContext(None, self.sampler, World(), World(), RunFolder(Path()), judge)
        self._collector = Collector(plan, 0, [self.entry], self.harness, context, None)
        self.parts = self._collector.parts

    def score(self, responses, exact=True, step=1):
        """The rows of one step. Responses on shuffled frames, and second answers, come after their group's."""
        self.sampler.responses = list(responses)
        self.batch = self._collector.collect(step, Sampling(Distribution(), self.harness.settings.max_new_tokens))
        self.groups = [group.to_train for group in self.batch.groups]
        self.scored, self.group = self.batch.groups[0], self.groups[0]
        assert not (exact and self.sampler.responses)
        return json.loads(json.dumps(self.batch.rows, allow_nan=False))

    def summary(self, rows):
        return step_summary(rows, several_turns=True)
