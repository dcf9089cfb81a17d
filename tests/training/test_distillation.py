"""On-policy distillation, against a worked example, TRL and plain transformers."""

import math
from pathlib import Path

import pytest
import torch
from helpers import ROOT, noise_image, objective_of, read_lines, tiny_config, write_lines
from reference import assert_same_gradients, make_groups, make_policy, our_gradients, plain_distributions, plain_model
from trl.trainer.distillation_trainer import _chunked_divergence_loss

import mmrl
from mmrl.config.plan import Plan
from mmrl.objectives.divergence import divergence, token_advantages
from mmrl.objectives.tokens import Tokens, Totals
from mmrl.parallel.world import World
from mmrl.sequences.episode import Group
from mmrl.training import teacher as teaching
from mmrl.training.learn.learner import Learner

MODEL = "tiny-qwen3-vl"


@pytest.fixture(scope="module")
def other(made_once):
    """The tiny model, after a few large steps."""
    train = {"method": "sft", "lr": 1e-2}
    return str(made_once("teacher", lambda folder: mmrl.train(tiny_config(MODEL, folder / "run", train=train))) / "run")


def distil(teacher, train=(), **sections):
    train = {"method": "distill", "steps": 1, **dict(train)}
    return mmrl.train(tiny_config(sections.pop("model", MODEL), teacher=teacher, train=train, **sections))


def test_the_worked_example():
    student, teacher = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.2, 0.8]]).log()
    assert token_advantages(student, teacher)[0].tolist() == pytest.approx([-0.916, 0.470], abs=1e-3)
    assert divergence(student, teacher, 1).item() == pytest.approx(0.223, abs=1e-3)
    assert token_advantages(torch.tensor(-0.1), torch.tensor(-30.0)) == -10


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_the_loss_and_its_gradient_equal_trl_s(beta):
    torch.manual_seed(0)
    ours, theirs, heads = torch.randn(3, 5, 8, requires_grad=True), torch.randn(3, 5, 8), torch.randn(2, 40, 8)
    mask = torch.arange(5) < torch.tensor([[5], [2], [3]])
    expected, *_ = _chunked_divergence_loss(ours, theirs, *heads, mask, beta)
    student, teacher = ((hidden @ head.T).log_softmax(-1) for hidden, head in zip((ours, theirs), heads, strict=True))
    nothing = torch.zeros(3, 5)
    tokens = Tokens(nothing, nothing, nothing, mask, divergences=divergence(student, teacher, beta))
    loss = objective_of(method="distill", teacher=MODEL).loss(tokens, Totals(3, int(mask.sum()), 5))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(own, ours)[0] for own in (loss, expected)), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("form", ["vocabulary", "token"])
@pytest.mark.parametrize("shared", [True, False])
def test_the_gradient_equals_plain_transformers(form, shared, other, tmp_path):
    model = {"name": MODEL, "lora": {"rank": 4}, "share_prompt": shared}
    train = {"method": "distill", "distill_from": form, "distill": 0.5}
    policy, config = make_policy(model, teacher=other, train=train, rollout={"temperature": 0.7})
    teacher = teaching.Teacher(Plan((config,)), policy.device, tmp_path)
    learner, groups = Learner(policy, config, World(), teacher=teacher), make_groups(policy, tmp_path)
    anew = [own.prompt for own in make_groups(teacher._policy, tmp_path)]
    read = [Group(prompt, group.episodes) for prompt, group in zip(anew, groups, strict=True)]
    teacher.read(read, learner.distribution, keeps_states=form == "vocabulary")

    student, wise = plain_model(policy), plain_model(teacher._policy)
    count = sum(len(episode.ids) for group in groups for episode in group.episodes)
    for group, episode in [(own, one) for own in groups for one in own.episodes]:
        asked = policy.family.processor, group.prompt, episode, policy.banned_ids, 0.7
        ours, theirs = plain_distributions(student, *asked)[0], plain_distributions(wise, *asked)[0].detach()
        allowed, chosen = theirs[0].isfinite(), (range(len(episode.ids)), episode.ids)
        if form == "vocabulary":
            loss = 0.5 * torch.nn.functional.kl_div(
                theirs[:, allowed], ours[:, allowed], reduction="sum", log_target=True
            )
            loss = loss - episode.advantage * ours[chosen].sum()
        else:
            taught = (theirs[chosen] - ours[chosen]).detach().clamp(-10, 10)
            loss = -((episode.advantage + 0.5 * taught) * ours[chosen]).sum()
        (loss / count).backward()
    expected = {name: weight.grad for name, weight in student.named_parameters() if weight.requires_grad}
    assert_same_gradients(our_gradients(policy, learner, groups), expected)


@pytest.mark.parametrize("form", ["vocabulary", "token"])
@pytest.mark.parametrize("task", ["varied_task.py:Varied", "wandering_task.py:Wandering"])
def test_a_teacher_equal_to_the_student_gives_no_gradient(form, task, other):
    sections = {"data": [{"task": str(ROOT / "tests" / task), "train": {"generate": 4}}]}
    sections["rollout"] = {"max_turns": 3} if "wander" in task else {}
    same, different = (
        distil(teacher, {"distill_from": form}, output=name, **sections).metrics[-1]
        for name, teacher in (("same", MODEL), ("different", other))
    )
    assert same["grad_norm"] < 1e-4 * different["grad_norm"] and different["teacher_divergence"] > 0.1
    assert same["teacher_divergence"] == pytest.approx(0, abs=1e-5)


def test_a_folder_of_pictures_is_learned_from_and_asked_as_the_eval_set_is(other):
    for number in range(4):
        noise_image(f"pictures/{number}.png", seed=number)
    labelled = [
        {
            "question": "Which?",
            "answer": name,
            "label_set": ["a", "b"],
            "image": str(noise_image(f"{name}.png", seed=9)),
        }
        for name in "ab"
    ]
    data = [{"task": "classification", "train": "pictures", "eval": str(write_lines("eval.jsonl", labelled))}]
    result = distil(other, {"steps": 12, "lr": 3e-3}, data=data, rollout={"group_size": 1})
    first, *_, last = (row["teacher_divergence"] for row in result.metrics[1:])
    assert last < first / 3 and result.metrics[-1]["reward"] is None and "tie" not in result.summary()
    row = read_lines("run/rollouts/step-000001.jsonl")[0]
    assert (row["question"], row["label_set"], row["answer"]) == ("Which?", ["a", "b"], None)
    with pytest.raises(mmrl.UserError, match="answer"):
        distil(other, {"method": "kdrl"}, data=data, output="rewarded")


def test_prompts_alone_need_no_task(other):
    result = mmrl.train(
        model=MODEL,
        teacher=other,
        data=[{"prompt": "Hi"}],
        train={"method": "distill", "steps": 1},
        rollout={"max_new_tokens": 4},
    )
    assert result.metrics[-1]["grad_norm"] > 0


@pytest.mark.parametrize("sees", ["answer", "crop"])
def test_the_student_teaches_itself_from_what_more_it_is_shown(sees, monkeypatch):
    prompts, read = [], teaching.Teacher.read
    monkeypatch.setattr(
        teaching.Teacher, "read", lambda *a, **k: prompts.extend(g.prompt for g in a[1]) or read(*a, **k)
    )
    write_lines("d.jsonl", [{"question": "Find it", "answer": [8, 12, 32, 24], "image": str(noise_image("a.png"))}])
    result = distil({"sees": sees}, {"prompts_per_step": 1}, data=[{"task": "grounding", "train": "d.jsonl"}])
    (prompt,) = prompts  # one for the whole group
    regions = [picture.files[0].region for picture in prompt.pictures]
    assert regions == ([None, (8, 12, 32, 24)] if sees == "crop" else [None])
    assert ("[125, 250, 500, 500]" in str(prompt.messages)) == (sees == "answer")
    assert 0 < result.metrics[-1]["teacher_divergence"] < math.inf


@pytest.mark.parametrize(
    ("teacher", "changes", "message"),
    [
        ("tiny-smolvlm", {}, "another tokenizer"),
        (MODEL, {"model": {"name": MODEL, "coords": "pixels"}}, "other coordinates"),
        ("nowhere/at/all", {}, "no such folder"),
        (None, {}, "needs a teacher"),
        ({}, {}, "give a model"),
        ({"sees": "crop"}, {}, "row 1: has neither a 'crop' nor a box"),
        (MODEL, {"train": {"distill_from": "token", "distill_beta": 0}}, "distill_beta goes with"),
        (MODEL, {"train": {"distill": 0}}, "nothing to learn from"),
        (MODEL, {"train": {"method": "sft", "distill": 1}}, "no meaning for method sft"),
        ({"sees": "answer"}, {"stages": [{"train": {"method": "sft"}}, {}]}, "as the run began"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused_before_training(teacher, changes, message):
    with pytest.raises(mmrl.UserError, match=message):
        distil(teacher, **changes)
    assert not Path("run/metrics.jsonl").exists()
