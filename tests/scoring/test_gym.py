"""The task gym, on real simulators and on a user's own."""

import re
from contextlib import closing
from pathlib import Path

import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pytest
from corridor import FAULTS, MOVES, corridor
from helpers import ROOT, cli_json, load, read_lines, tiny_config, write_lines
from PIL import Image
from scripted import Bench, column

import mmrl
from mmrl.scoring.transcript import Exchange, Transcript
from mmrl.tasks._action_words import action_words
from mmrl.tasks.driving import Driving, driving_score
from mmrl.tasks.gym import Gym
from mmrl.training.parts.reasoning_price import ReasoningPrice


def bench(record=(), train=(), rollout=(), **options):
    data = corridor(**options)
    return Bench(data.pop("task"), {"seed": 1, **dict(record)}, train, {"max_turns": 6, **dict(rollout)}, **data)


def test_frames_and_rewards_are_gymnasium_s_own():
    name, actions = "BabyAI-GoToObj-v0", ["left forward", "right", "forward forward"]
    own = Bench("gym", {"env": name, "seed": 5}, rollout={"max_turns": 3, "group_size": 2}, task_options={"chunk": 2})
    row, _ = own.score([actions] * 2)
    env = gymnasium.make(name, render_mode="rgb_array")
    observation, _ = env.reset(seed=5)
    assert (
        row["question"] == observation["mission"] and (np.asarray(Image.open(row["images"][0])) == env.render()).all()
    )
    for turn, said in zip(row["episode"]["turns"], actions, strict=True):
        rewards = [env.step(env.unwrapped.actions[word])[1] for word in said.split()]
        assert turn["call"]["rewards"] == rewards
        assert (np.asarray(Image.open(turn["views"][0]["image"])) == env.render()).all()


def test_babyai_s_bot_demonstrates_a_success():
    own = Bench("gym", {"seed": 5}, {"method": "sft"}, {"max_turns": 30}, task_options={"scoring": "success"})
    (sample,), rubric, harness = own.entry.train.samples, own.entry.rubric, own.harness.for_imitation
    assert (
        harness.demonstration(rubric, sample, harness.prompt(rubric, harness.opened(rubric, sample))).transcript.outcome
        == 1
    )


def test_continuous_actions_are_bins_and_come_back_as_their_centres():
    spelling = action_words(gymnasium.spaces.Box(0, 512, (2,)), [], 16)
    assert [spelling.written(own) for own in ([0, 31.9], [32, 512])] == ["0 0", "1 15"]
    assert spelling.written("3 8") == "3 8"
    assert spelling.action(["0", "15"]).tolist() == [16, 496]
    codebook = action_words(gymnasium.spaces.Box(-1, 1, (2,)), {"a": [0, 0], "b": [1, 1]}, 16)
    assert codebook.written([0.9, 0.4]) == "b" and codebook.action(["b"]).tolist() == [1, 1]


def test_a_pendulum_gets_the_torque_of_its_bin():
    own = Bench(
        "gym", {"env": "Pendulum-v1", "seed": 0}, rollout={"group_size": 2}, task_options={"bins": 4, "max_actions": 1}
    )
    env, expected = gymnasium.make("Pendulum-v1"), []
    for torque in (-1.5, 0.5):
        env.reset(seed=0)
        expected.append(env.step([torque])[1])
    assert column(own.score(["0", "2"]), "reward") == pytest.approx(expected)


def test_simplevla_rl_s_worked_example():
    own = bench(train={"method": "simplevla-rl"}, max_actions=2)
    rows = own.score([["right"] * 2] + [["left"] * 2] * 3)
    assert column(rows, "advantage") == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-3)


def test_activevln_s_worked_example():
    options = {"scoring": "proximity", "budget_factor": 2, "max_actions": 120, "chunk": 3}
    own = bench({"actions": ["left"] * 18}, rollout={"max_turns": 40, "group_size": 2}, **options)
    arrived, lost = own.score([["right right"], ["left left left"] * 40])
    assert (15 * arrived["reward"], lost["reward"]) == pytest.approx((9, 0))
    assert sum(len(call["actions"]) for call in lost["prediction"]) == 36


def test_autovla_s_worked_example():
    score, price = driving_score(0.8, 1, 1), ReasoningPrice(0.3).price
    slow, fast = (Transcript([Exchange(f"<think>{own}</think><answer>on</answer>")]) for own in ("a" * 866, " "))
    assert [10 * (score - price(own)) for own in (slow, fast)] == pytest.approx([6.97, 9.17], abs=0.005)


def test_a_plan_is_driven_from_its_seed():
    with closing(Driving(processes=1)) as task:
        (sample,), scores = load("driving", write_lines("d.jsonl", [{"seed": 1}])).samples, {}
        for plan in ("down down down down down", "down down", "down up down down down"):
            with closing(task.environment(sample, mmrl.Context("eval", None, str))) as episode:
                episode.reset(), episode.step(plan)
                scores[plan] = episode.reward()
        assert np.asarray(task.opening(sample, "eval").media[0]).std() > 10
    braking, short, jerky = scores.values()
    assert 7 / 12 <= braking < 0.62 and short < 0.3 and jerky < braking


def test_an_unreadable_turn_plays_a_random_action_and_spares_no_cost():
    own = Bench("gym", {"env": "MountainCar-v0", "seed": 0}, rollout={"group_size": 2, "max_turns": 3})
    babbling, driving = own.score([["up", "2.", "1 2"], ["2"] * 3])
    assert babbling["reward"] == driving["reward"] == -3 and own.summary([babbling, driving])["unparsed"] == 0.5
    assert [bool(turn["error"]) for turn in babbling["episode"]["turns"]] == [True, False, True]


def test_short_chunks_cannot_spare_costs_either():
    own = Bench("gym", {"env": "MountainCar-v0", "seed": 0}, rollout={"max_turns": 2}, task_options={"chunk": 2})
    with pytest.raises(mmrl.UserError, match="shorter chunks would win"):
        own.score([["2"] * 2] * 4)


@pytest.mark.parametrize(
    ("options", "train", "message"),
    [
        ({}, {"method": "simplevla-rl"}, "tells successes by a reward from 0 to 1"),
        ({"scoring": "success"}, {}, "whose info has 'is_success'"),
        ({"budget_factor": 2}, {}, "there is no expert"),
        ({}, {"method": "ppo", "steps": 5}, "leaves none of the steps"),
    ],
)
def test_a_config_that_could_not_learn_is_refused_before_training(options, train, message):
    with pytest.raises(mmrl.UserError, match=message):
        Bench("gym", {"env": "CartPole-v1", "seed": 1}, train, {"max_turns": 9}, task_options=options)


@pytest.mark.parametrize(
    ("fault", "message"), list(zip(FAULTS, ["deadline of 1 s", "has crashed", "IndexError"], strict=True))
)
def test_a_broken_simulator_costs_one_episode(fault, message):
    rows = bench(actions=MOVES + FAULTS, deadline=1).score(
        [["right"] * 2, ["left", fault], ["left", *["right"] * 3], ["left"] * 6]
    )
    assert column(rows, "reward") == [1, None, 1, 0] and message in rows[1]["episode"]["turns"][-1]["error"]


def test_an_environment_that_ignores_its_seed_is_refused():
    with pytest.raises(mmrl.UserError, match="does not start alike"):
        bench(env="unseeded").score(["left"] * 4)


def test_each_episode_has_a_seed_of_its_own():
    seeds = []

    class Noting(mmrl.InteractiveTask):
        def environment(self, sample, context):
            seeds.append(context.seed)
            return type("Over", (mmrl.Environment,), {"step": lambda *_: mmrl.Step(), "reward": lambda _: 0})()

    for output in "ab":
        config = tiny_config(output=output, data=[{"task": Noting, "train": [{"question": "?", "answer": 1}]}])
        mmrl.train(config, "train.steps=1")
    assert len(set(seeds)) == 8 and seeds[:8] == seeds[8:]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"env": "CartPole-v1"}, "row 1: .*'seed'"),
        ({"env": "CartPol-v1", "seed": 1}, "row 1: Gymnasium has no environment .*CartPole-v1"),
        ({"env": "os:CartPole-v1", "seed": 1}, "row 1: 'env' should be an id"),
        ({"env": "CartPole-v1", "seed": 1, "actions": [0, 7]}, "row 1: action 7 is none of 0, 1"),
        ({"env": "CartPole-v1", "seed": 1, "answer": "x"}, "row 1: has an answer"),
    ],
)
def test_a_bad_record_is_named(record, message):
    with pytest.raises(mmrl.UserError, match=message):
        load("gym", write_lines("d.jsonl", [record]))


def test_a_record_without_a_demonstration_or_with_a_wrong_one_is_not_imitated():
    with pytest.raises(mmrl.UserError, match=r"row 1: has no demonstration.*no expert"):
        Bench("gym", {"env": "CartPole-v1", "seed": 1}, {"method": "sft"}, {"max_turns": 99})
    with pytest.raises(mmrl.UserError, match=r"row 1: its episode ends after \d+ of its 50"):
        Bench("gym", {"env": "CartPole-v1", "seed": 1, "actions": [0] * 50}, {"method": "sft"}, {"max_turns": 99})


def test_the_documented_environment_trains_and_is_evaluated():
    code = re.search(r"```python\n(# hill.py.*?)```", (ROOT / "docs/simulators.md").read_text(), re.DOTALL)[1]
    Path("hill.py").write_text(code)
    assert len(code.splitlines()) < 20
    data = [{"task": "gym", "train": {"generate": 4}, "eval": {"generate": 2}} | {"task": "hill.py:Hill"}]
    rollout = {"max_turns": 3, "window": 1, "action_tokens": True, "max_new_tokens": 1}
    mmrl.train(tiny_config(data=data, rollout=rollout, train={"steps": 1}))
    seeds = write_lines("seeds.jsonl", [{"seed": 1}, {"seed": 2}])
    scores = cli_json("eval", "run", "--task=hill.py:Hill", f"--data={seeds}")
    assert scores["settings"]["window"] == 1 and scores["metrics"]["actions"] > 0
    assert len(read_lines(scores["predictions"])) == 2


def test_an_environment_and_a_task_from_a_notebook_reach_the_simulators():
    class Lamp(gymnasium.Env):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 1}
        action_space = observation_space = gymnasium.spaces.Discrete(2)

        def __init__(self, render_mode):
            self.render_mode = render_mode

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, 7.0, True, False, {}

        def render(self):
            return np.zeros((32, 32, 3), np.uint8)

    gymnasium.register("Lamp-v0", Lamp)
    rollout = {"max_turns": 2, "action_tokens": True, "max_new_tokens": 1}
    config = tiny_config(data=[{"task": Gym(env="Lamp-v0", processes=1), "train": [{"seed": 1}]}], rollout=rollout)
    assert [row["reward"] for row in mmrl.train(config, "train.steps=1").metrics] == [7]
    assert mmrl.train(config, "train.steps=2").metrics[-1]["step"] == 2
