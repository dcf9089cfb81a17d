"""The real turn loop, environments and scoring, with the test writing the model's responses."""

import json
from pathlib import Path

from helpers import tiny_config, write_lines

from mmrl.config.plan import load_plan
from mmrl.objectives.methods import build_objective
from mmrl.rollout.episode import Turn
from mmrl.rollout.harness import Harness
from mmrl.training.experience import Experience
from mmrl.training.groups import GroupEditor
from mmrl.training.preparation import prepare
from mmrl.training.rows import step_summary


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


class Bench:
    """One record under one config."""

    def __init__(self, task, record, train=(), rollout=(), model="tiny-qwen3-vl", coords=None, **dataset):
        data = [{"task": task, "train": str(write_lines("bench.jsonl", [record])), **dataset}]
        rollout = {"max_new_tokens": 500, **dict(rollout)}
        plan = load_plan(tiny_config({"name": model, "coords": coords}, data=data, train=dict(train), rollout=rollout))
        ((self.entry,),), self.family = prepare(plan, Path("data"), Path("views"))
        config = plan.stages[0]
        objective = config.train.objective
        self.harness = Harness(self.family, config.rollout, "train", Path("views"))
        self.experience = Experience(objective.replay_successes or 0, bool(objective.easy_group_size), Path())
        self._editor = GroupEditor(config, self.harness, build_objective(config).advantage, self.experience)
        self.trial = self._new_trial()

    def score(self, responses, exact=True):
        """The rows of one group. Each episode's responses are a text or a list of them; shuffled ones come last."""
        self.trial = self._new_trial()
        groups = [group for group in (self.trial.group, self.trial.shuffled) if group]
        episodes = [episode for group in groups for episode in group.episodes]
        lines = {e: [own] if isinstance(own, str) else own for e, own in zip(episodes, responses, strict=exact)}
        self.harness.loop.run(Script(self.family, lines), groups)
        rows, lesson = self._editor.score(self.trial)
        if lesson:
            self.experience.learn(*lesson)
        return json.loads(json.dumps(rows, allow_nan=False))

    def summary(self, rows):
        return step_summary(rows, several_turns=True)

    def _new_trial(self):
        return self._editor.trial(self.entry, self.entry.train.samples[0], (0, 1, 0))
