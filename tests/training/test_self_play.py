"""Vision-Zero: the clues' rewards, the roles' baselines, and which part trains."""

import itertools

import pytest
from every_preset import SPYING
from helpers import noise_image, read_lines, tiny_config, write_lines

import mmrl
from mmrl.scoring.spy_game import clue_rewards
from mmrl.training.parts import self_play
from mmrl.training.parts.self_play import Standing


def test_the_worked_example():
    assert clue_rewards([5, 2, 1, 0], spy=0) == pytest.approx([-0.4, 0.033, 0.133, 0.233], abs=5e-4)


@pytest.mark.parametrize(
    ("trains_clues", "accuracy", "abstention", "steps"),
    [(False, 0.95, 0, 5), (False, 0.8, 0, 20), (True, 0.5, 0, 5), (True, 0.4, 0.5, 5), (True, 0.9, 0, 20)],
)
def test_a_phase_lasts_from_5_to_20_steps(trains_clues, accuracy, abstention, steps):
    standing, phases = Standing(trains_clues), []
    for _ in range(steps):
        phases.append((standing := standing.after(accuracy, abstention, -0.4, 0.1)).trains_clues)
    assert phases == [trains_clues] * (steps - 1) + [not trains_clues]
    assert standing.spy_baseline == pytest.approx(-0.4 * (1 - 0.95**steps))


def test_one_part_trains_at_a_time_and_clues_against_their_role_s_baseline(monkeypatch):
    monkeypatch.setattr(self_play, "LONGEST_PHASE", 2)
    stages = [
        {"train": {"method": "sft", "steps": 20, "lr": 3e-3}},
        {"train": {"method": "vision-zero", "steps": 4, "lr": 1e-5}},
    ]
    config = tiny_config("tiny-qwen3-vl", data=[SPYING], stages=stages, rollout={"max_new_tokens": 3})
    metrics = mmrl.train(config).metrics[-4:]
    assert [row["self_play/trains_clues"] for row in metrics] == [0, 0, 1, 1] and all(
        row["grad_norm"] for row in metrics
    )
    for before, now in itertools.pairwise(metrics):
        rows = [row for row in read_lines(f"run/rollouts/step-{now['step']:06d}.jsonl") if row["group"] == 0]
        votes, clues = ([row for row in rows if row.get("origin") == origin] for origin in (None, "clue"))
        spy, counts = votes[0]["answer"] - 1, [[row["prediction"] for row in votes].count(n) for n in (1, 2, 3)]
        assert [row["reward"] for row in clues] == pytest.approx(clue_rewards(counts, spy))
        assert not any(row["advantage"] for row in (votes if now["self_play/trains_clues"] else clues))
        if now["self_play/trains_clues"]:
            assert clues[spy]["advantage"] == pytest.approx(clues[spy]["reward"] - before["self_play/spy_reward"])


def test_self_play_needs_its_task():
    with pytest.raises(mmrl.UserError, match="needs a dataset of the task spy"):
        mmrl.dry_run(tiny_config(train={"method": "vision-zero"}))


@pytest.mark.parametrize(("method", "held_out"), [("grpo", None), ("vision-zero", {"holdout": 0.5})])
def test_bare_pictures_serve_only_self_play_s_training(method, held_out):
    pictures = write_lines("d.jsonl", [{"image": str(noise_image(f"{n}.png", seed=n))} for n in range(4)])
    with pytest.raises(mmrl.UserError, match="evaluation needs scripted games"):
        mmrl.dry_run(
            tiny_config(data=[{"task": "spy", "train": str(pictures), "eval": held_out}], train={"method": method})
        )
