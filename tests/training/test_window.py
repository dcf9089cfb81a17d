"""Under a history window and restricted tokens, each turn is what plain transformers makes of its chat."""

from pathlib import Path

import pytest
import torch
from corridor import corridor
from helpers import load, tiny_config, write_lines
from PIL import Image
from reference import assert_same_gradients, make_policy, our_gradients, plain_model
from scripted import Bench
from servers import scripted_server

import mmrl
from mmrl.parallel.world import World
from mmrl.rollout.harness import Harness
from mmrl.rollout.local import local_sampler
from mmrl.scoring.rubric import Rubric
from mmrl.sequences.distribution import Sampling
from mmrl.sequences.episode import Group, Turn
from mmrl.sequences.window import training_groups
from mmrl.training.learn.learner import Learner

TURNS = 5


def plain_turns(model, processor, question, first, episode, window, allowed):
    """Each turn's log-probability, from its text and its frames alone."""
    exchanges = episode.transcript.exchanges
    frames = [first, *(own.views[0]["image"] for own in exchanges)]
    for now, turn in enumerate(episode.model_turns):
        start = max(now + 1 - window, 0)
        chat = [{"role": "user", "content": [*[{"type": "image"}] * (start == 0), {"type": "text", "text": question}]}]
        for own in exchanges[max(start - 1, 0) : now]:
            chat += [{"role": "assistant", "content": [{"type": "text", "text": own.response}]}]
            chat += [{"role": "user", "content": [{"type": "image"}]}]
        text = processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = processor(text=[text], images=list(map(Image.open, frames[start : now + 1])), return_tensors="pt")
        yield model(**inputs).logits[0, -1, allowed].log_softmax(0)[allowed.index(turn.ids[0])]


@pytest.mark.parametrize(
    ("name", "window", "shared"),
    [
        ("tiny-qwen2.5-vl", 1, True),
        ("tiny-qwen3-vl", 2, True),
        ("tiny-qwen3-vl", 9, True),
        ("tiny-qwen2.5-vl", 2, False),
    ],
)
def test_log_probabilities_and_gradients(name, window, shared):
    rollout = {"max_turns": TURNS, "window": window, "action_tokens": True, "min_new_tokens": 1, "max_new_tokens": 1}
    data = corridor(env="endless") | {"train": str(write_lines("d.jsonl", [{"seed": 1}]))}
    model = {"name": name, "train_vision": True, "share_prompt": shared}
    policy, config = make_policy(model, data=[data], rollout=rollout)
    harness, rubric = Harness(policy.family, config.rollout, "train", Path("views")), Rubric(config.data[0])
    (sample,) = load(data["task"], "d.jsonl", options=data["task_options"]).samples
    learner = Learner(policy, config, World(), allowed_ids=harness.allowed_ids([(rubric, [sample])]))
    shown = harness.opened(rubric, sample)
    group = Group(harness.prompt(rubric, shown), [harness.episode(rubric, sample, (n,)) for n in range(3)])
    harness.loop.roll_out(local_sampler(policy), [group], Sampling(learner.distribution, 1))

    tokenizer, plain = policy.family.chat.tokenizer, plain_model(policy)
    allowed = [tokenizer.encode(word)[0] for word in ("left", "right")]
    for episode, advantage in zip(group.episodes, (1, -0.4, 0.3), strict=True):
        episode.advantage = advantage
        seen = plain, policy.family.processor, shown.question, shown.image.path, episode, window, allowed
        theirs = torch.stack(list(plain_turns(*seen)))
        assert episode.sampler_logprobs == pytest.approx(theirs.tolist(), abs=1e-4) and len(theirs) == TURNS
        (-advantage * theirs.mean() / 3).backward()
    expected = {key: torch.zeros_like(w) if w.grad is None else w.grad for key, w in plain.named_parameters()}
    ours = our_gradients(policy, learner, [group])
    assert_same_gradients(ours, {key: expected[key] for key in ours})


def test_rows_do_not_grow_with_the_episode_even_past_the_token_budget():
    def lengths(turns):
        data, rollout = corridor(env="endless"), {"max_turns": turns, "window": 2, "max_episode_tokens": 90}
        own = Bench(data.pop("task"), {"seed": 1}, rollout=rollout | {"group_size": 2, "max_new_tokens": 4}, **data)
        own.sampler.start = lambda groups, sampling: Saying(own.family)
        own.score([])
        return [len(part.prompt.ids) + len(row.ids) for part in training_groups(own.group) for row in part.episodes]

    short, long = lengths(10), lengths(100)
    assert (len(short), len(long)) == (2 * 9, 2 * 99) and max(long) == max(short)


class Saying:
    def __init__(self, family):
        self.ids = family.chat.reply_ids("right")

    def sample_turn(self, episodes):
        for episode in episodes:
            episode.turns.append(Turn(self.ids))


def test_recorded_screens_with_patches_agree_with_the_learner():
    data = [{"task": "navigation", "train": {"generate": 6}}]
    config = tiny_config(
        data=data, rollout={"max_turns": 3, "window": 1}, train={"steps": 1, "prompts_per_step": 6, "kl": 0.1}
    )
    (row,) = mmrl.train(config).metrics
    assert row["turns"] > 1.5 and row["logprob_gap"] < 1e-4


def test_an_endpoint_gets_the_same_window():
    data = corridor(env="endless")
    with scripted_server() as server:
        server.answer = lambda text: "right"
        seeds = write_lines("d.jsonl", [{"seed": 1}])
        mmrl.evaluate(
            server.url, data=seeds, task=data["task"], task_options=data["task_options"], window=2, max_turns=4
        )
    assert [len(own["messages"]) for own in server.requests] == [1, 3, 5, 5]
    assert [str(own).count("data:image") for own in server.requests] == [1, 2, 2, 2]


@pytest.mark.parametrize(
    ("rollout", "data", "message"),
    [
        ({"window": 2}, {"task": "counting"}, "rollout.window needs a task with an environment"),
        ({"action_tokens": True}, {"task": "counting"}, "whose actions are words"),
        ({"action_tokens": True, "max_turns": 2}, corridor() | {"style": "think"}, "no tokens to reason with"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(rollout, data, message):
    with pytest.raises(mmrl.UserError, match=message):
        mmrl.dry_run(tiny_config(data=[data | {"train": {"generate": 2}}], rollout=rollout))
