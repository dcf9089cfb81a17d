"""DPO, MPO and OPA-DPO, against a worked example and TRL."""

import datasets
import numpy as np
import pytest
import torch
import transformers as hf
import trl
from helpers import load, noise_image, objective_of, read_lines, tiny_config, write_lines
from PIL import Image

import mmrl
from mmrl.models.tiny import tiny_folder
from mmrl.objectives.tokens import Side, Tokens, Totals
from mmrl.training.learn.learner import Learner

MODEL = "tiny-qwen3-vl"
USER, GOOD, BAD = (
    {"role": role, "content": text} for role, text in (("user", "Q"), ("assistant", "good"), ("assistant", "bad"))
)


def test_opa_dpo_s_worked_example():
    logprobs = torch.tensor([[2.0], [-1.0], [2.0], [1.5]])
    sides = [Side((0, 0), role) for role in ("chosen", "rejected", "seen", "masked")]
    ones = torch.ones(4, 1)
    tokens = Tokens(logprobs, logprobs, ones, ones.bool(), 0 * ones, sides=sides)
    assert objective_of(method="opa-dpo").loss(tokens, Totals(4, 4, 1, records=1)).item() == pytest.approx(
        1.286, abs=1e-3
    )


@pytest.mark.parametrize(
    ("method", "settings"),
    [("dpo", {}), ("mpo", {"loss_type": ["sigmoid", "bco_pair", "sft"], "loss_weights": [0.8, 0.2, 1.0]})],
)
def test_the_loss_and_its_gradient_equal_trl_s(method, settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model, reference = (
        hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=512, initializer_range=0.5, **sizes)) for _ in "ab"
    )
    config = trl.DPOConfig(
        "out", use_cpu=True, bf16=False, report_to=[], beta=0.3, activation_checkpointing=False, **settings
    )
    rows = datasets.Dataset.from_list([{"prompt": "a", "chosen": "b", "rejected": "c"}])
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_folder(MODEL))
    trainer = trl.DPOTrainer(model, reference, config, train_dataset=rows, processing_class=tokenizer)
    ids, places = torch.randint(512, (6, 9)), torch.arange(9)
    mask = (places >= 3) & (places < torch.tensor([[9], [5], [7], [4], [9], [6]]))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "completion_mask": mask.long()}
    expected = trainer.compute_loss(trainer.model, inputs)

    ours, theirs = (
        own(ids).logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0] for own in (model, reference)
    )
    sides = [Side((pair, 0), role) for role in ("chosen", "rejected") for pair in range(3)]
    tokens = Tokens(ours, ours, torch.ones_like(ours), mask[:, 1:], theirs.detach(), sides=sides)
    totals = Totals(6, int(mask.sum()), 9, records=3, chosen_tokens=int(mask[:3].sum()))
    loss = objective_of(method=method, preference_beta=0.3).loss(tokens, totals)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = (torch.autograd.grad(own, list(model.parameters())) for own in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "answer": "good", "rejected": "bad"},
        {"question": "Q", "chosen": "good", "rejected": "bad"},
        {"prompt": "Q", "chosen": "good", "rejected": "bad"},
        {"prompt": [USER], "chosen": [GOOD], "rejected": [BAD | {"content": [{"type": "text", "text": "bad"}]}]},
        {"chosen": [USER, GOOD], "rejected": [USER, BAD]},
        {"prompt": "Q", "chosen": [USER, GOOD], "rejected": [USER, BAD]},
        {"conversations": [{"from": "human", "value": "<image>Q"}]}
        | {"chosen": {"from": "gpt", "value": "good"}, "rejected": {"from": "gpt", "value": "bad"}},
        {"messages": [USER, GOOD], "rejected_response": "bad"},
    ],
)
def test_pairs_are_read_as_other_trainers_write_them(row):
    (sample,) = load("open", write_lines("d.jsonl", [row | {"images": [str(noise_image("a.png"))]}])).samples
    assert (sample.question, sample.answer, sample.extra["rejected"], len(sample.images)) == ("Q", "good", "bad", 1)


def test_a_trl_dataset_trains_without_a_task_and_reads_each_prompt_once():
    rows = [{"prompt": [USER], "chosen": [GOOD], "rejected": [BAD], "images": [Image.new("RGB", (64, 64), "red")]}]
    train = {"method": "dpo", "steps": 5, "prompts_per_step": 1, "lr": 1e-3}
    first, *_, last = mmrl.train(model=MODEL, data=datasets.Dataset.from_list(rows), train=train, output="run").metrics
    assert first["loss"] == pytest.approx(np.log(2)) and last["loss"] < 0.6 and last["preference_accuracy"] == 1
    logged = read_lines("run/rollouts/step-000001.jsonl")
    assert [(row["response"], row.get("origin")) for row in logged] == [("good", None), ("bad", "rejected")]
    alone = mmrl.train(
        model=MODEL, data=rows, task="qa", template="{question}", train=train | {"method": "sft"}
    ).metrics[0]
    assert first["learner_tokens"] <= alone["learner_tokens"] + len("bad") + 1


def test_opa_dpo_weighs_sentences_and_masks_the_picture(monkeypatch):
    seen, learn = [], Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda self, groups, *rest: seen.extend(groups) or learn(self, groups, *rest))
    sentences = [{"text": "red"}, {"text": "blue", "was": "green", "severity": 3, "misperceived": True}]
    row = {"question": "?", "answer": "red blue yellow", "rejected": "red green", "corrected": sentences}
    write_lines("d.jsonl", [row | {"image": str(noise_image("a.png", (96, 96)))}])
    train = {"method": "opa-dpo", "steps": 1, "prompts_per_step": 1}
    result = mmrl.train(tiny_config(MODEL, data=[{"train": "d.jsonl"}], train=train, rollout={"max_new_tokens": 16}))
    assert result.metrics[0]["loss"] == pytest.approx(2 * 2.2 * np.log(2), rel=1e-4)
    sides = {(episode.side.pair[1], episode.side.role): episode for episode in seen[0].episodes}
    for role, heavy in (("chosen", 2.5), ("rejected", 2.5), ("seen", 3), ("masked", 3)):
        first, *others = sides[1, role].token_advantages
        assert first == 1 and set(others) == {heavy} and set(sides[0, role].token_advantages) == {1}
    masked, whole = (np.asarray(own.pictures[0].files[0].load()) for own in (sides[0, "masked"].prompt, seen[0].prompt))
    changed = (masked != whole).any(2)
    assert changed.mean() == pytest.approx(0.3, abs=0.02) and np.allclose(masked[changed], whole.mean((0, 1)), atol=0.5)


def test_a_rejected_box_is_in_pixels_of_the_original():
    row = {"question": "It", "answer": [0, 0, 32, 24], "rejected": [32, 24, 64, 48], "image": str(noise_image("a.png"))}
    data = [{"task": "grounding", "train": str(write_lines("d.jsonl", [row]))}]
    mmrl.train(tiny_config(MODEL, data=data, train={"method": "mpo", "steps": 1}, rollout={"max_new_tokens": 60}))
    assert "[500, 500, 1000, 1000]" in read_lines("run/rollouts/step-000001.jsonl")[1]["response"]


@pytest.mark.parametrize(
    ("second", "train", "message"),
    [
        ({"rejected": None}, {}, "row 2: has no 'rejected'"),
        ({"rejected": " good "}, {}, "row 2: its 'rejected' is the same"),
        ({"rejected": "bad " * 50}, {}, "row 2: a response has .* tokens"),
        ({"corrected": [{"text": "a", "severity": 9}]}, {}, "row 2: 'severity' runs from 0 to 3"),
        ({"corrected": [{"text": "a", "weight": 2}]}, {}, "row 2: a sentence has"),
        ({}, {"method": "opa-dpo"}, "row 1: has no picture"),
        ({}, {"kl": 0.1}, "kl has no meaning for method dpo"),
        ({}, {"method": "grpo", "preference": 1}, "preference has no meaning for method grpo"),
    ],
)
def test_a_pair_that_cannot_be_learned_is_named_before_training(second, train, message):
    row = {"prompt": "Q", "chosen": "good", "rejected": "bad"}
    data = [{"train": str(write_lines("d.jsonl", [row, row | second]))}]
    with pytest.raises(mmrl.UserError, match=message):
        mmrl.train(tiny_config(MODEL, data=data, train={"method": "dpo", **train}, rollout={"max_new_tokens": 16}))


@pytest.mark.parametrize(
    ("row", "data", "expected"),
    [
        (
            {"prompt": "Q", "chosen": "So \\boxed{6}.", "rejected": "So 8."},
            {"task": "math"},
            ["So \\boxed{6}.", "So 8."],
        ),
        (
            {"question": "Q", "answer": "a", "rejected": "<think>x</think><answer>b</answer>"},
            {"task": "qa"},
            ["a", "b"],
        ),
        (
            {"question": "Q", "answer": "a", "rejected": "b", "reasoning": "x", "corrected": "c"},
            {"task": "qa", "style": "think"},
            [f"<think>x</think><answer>{own}</answer>" for own in "abc"],
        ),
        (
            {"question": "Q", "answer": [0, 0, 0.5, 0.5], "rejected": [0.5, 0.5, 1, 1], "corrected": ""},
            {"task": "grounding", "train": {"path": "d.jsonl", "units": "unit"}},
            [f'{{"bbox_2d": {own}}}' for own in ([0, 0, 500, 500], [500, 500, 1000, 1000])],
        ),
    ],
)
def test_both_sides_take_one_form(row, data, expected):
    write_lines("d.jsonl", [row | {"image": str(noise_image("a.png"))}])
    train = {"method": "dpo", "steps": 1, "prompts_per_step": 1}
    config = tiny_config(
        "tiny-qwen3-vl", data=[{"train": "d.jsonl"} | data], train=train, rollout={"max_new_tokens": 64}
    )
    assert f"Rejected: {expected[1]}" in mmrl.dry_run(config)
    mmrl.train(config)
    assert [own["response"] for own in read_lines("run/rollouts/step-000001.jsonl")] == expected


def test_a_table_s_history_and_boxes_are_kept():
    boxes = '[{"bbox_2d": [0, 0, 9, 9], "label": "a"}]'
    row = {"instruction": "Q", "history": [["Hi", "Ho"]], "chosen": boxes, "rejected": "[]"}
    (sample,) = load("qa", write_lines("d.jsonl", [row])).samples
    assert [message.content for message in sample.history] == ["Hi", "Ho"] and sample.extra["chosen"] == boxes
