"""The sampler on a GPU: graphs, bursts, and a cache that holds fewer groups than there are."""

import gc
import math
import weakref
from statistics import fmean

import pytest
import torch
from helpers import SHARED_FAMILIES
from reference import make_groups, make_policy, make_prompt, plain_log_probs, plain_model

from mmrl.errors import RunError
from mmrl.rollout import decoding, sizing
from mmrl.rollout.local import local_sampler
from mmrl.sequences.distribution import Distribution, Sampling
from mmrl.sequences.episode import Episode, Group, Turn

LORA = {"name": "tiny-qwen2.5-vl", "lora": {"rank": 4}}


def start(policy, prompts, tokens, stop_ids=(), size=3):
    groups = [Group(prompt, [Episode((g, i)) for i in range(size + g % 2)]) for g, prompt in enumerate(prompts)]
    session = local_sampler(policy).start(groups, Sampling(Distribution(1.0, policy.banned_ids, stop_ids), tokens))
    return session, groups, [episode for group in groups for episode in group.episodes]


def assert_plain_log_probs(policy, groups, tolerance):
    model, errors = plain_model(policy), []
    for group in groups:
        for episode in group.episodes:
            expected, _ = plain_log_probs(model, policy.family.processor, group.prompt, episode, policy.banned_ids)
            errors += (expected.cpu() - torch.tensor(episode.sampler_logprobs)).abs().tolist()
    # Where a token picks experts or keys, bfloat16 now and then picks others than float32 does.
    picks = "moe" in (kind := policy.model.config.model_type) or kind == "qwen4"
    assert max(errors) < tolerance * (4 if picks and policy.dtype == torch.bfloat16 else 1)
    assert fmean(errors) < tolerance / 3


@pytest.mark.parametrize(
    ("name", "most_rows"), [*((name, 512) for name in SHARED_FAMILIES), ("tiny-qwen3-vl", 4), ("tiny-qwen3-vl", 8)]
)
def test_turns_of_varied_lengths_have_the_plain_log_probs(name, most_rows, exact_flash, tmp_path, monkeypatch):
    """Through padding, smaller graphs, cut-up prompts, groups that take over a block, observations and a patch."""
    monkeypatch.setattr(sizing, "MOST_ROWS", most_rows)
    monkeypatch.setattr(decoding, "CHEAP_ROWS", 2)
    monkeypatch.setattr(decoding, "BURST", 4)
    monkeypatch.setattr("mmrl.rollout.decode_attention.KEYS_PER_PART", 40)
    policy, _ = make_policy(LORA | {"name": name})
    tolerance, prompts = exact_flash(policy), [group.prompt for group in make_groups(policy, tmp_path)]
    session, groups, episodes = start(policy, prompts[:3], 14, range(60, 130))
    session.sample_turn(episodes)
    assert len({len(episode.ids) for episode in episodes}) > 3
    crop = make_prompt(policy, tmp_path, [(70, 120)], seed=9)
    episodes[2].patch([50, 51])
    for index, episode in enumerate(episodes[::2]):
        episode.turns.append(Turn(*((crop.ids, crop.pictures) if index % 2 else ([40, 41],)), trained=False))
    session.sample_turn(episodes[::2])
    assert_plain_log_probs(policy, groups, tolerance)


@pytest.mark.parametrize("name", ["tiny-qwen2.5-vl", "tiny-qwen3.5-moe", "tiny-qwen4"])
def test_float32_takes_the_reference_path(name, tmp_path):
    policy, _ = make_policy(LORA | {"name": name, "dtype": "float32"})
    session, groups, episodes = start(policy, [g.prompt for g in make_groups(policy, tmp_path)], 20, range(60, 100))
    session.sample_turn(episodes)
    assert not policy.kernels.flash
    assert_plain_log_probs(policy, groups, 2e-3)


def test_a_prompt_shorter_than_its_parts(exact_flash, tmp_path, monkeypatch):
    monkeypatch.setattr("mmrl.rollout.decode_attention.KEYS_PER_PART", 4)
    policy, _ = make_policy(LORA)
    tolerance, prompts = exact_flash(policy), [make_prompt(policy, tmp_path, sizes) for sizes in ([(250, 250)], [])]
    monkeypatch.setattr("mmrl.rollout.decode_attention.BUSY_BLOCKS", 1000)
    monkeypatch.setattr("mmrl.rollout.decode_attention.MOST_PARTS", len(prompts[1].ids) + 3)
    session, groups, episodes = start(policy, prompts, 5)
    session.sample_turn(episodes)
    assert_plain_log_probs(policy, groups, tolerance)


def test_weights_that_are_not_finite_are_an_error(tmp_path):
    policy, _ = make_policy(LORA)
    session, _, episodes = start(policy, [make_prompt(policy, tmp_path, [])], 8)
    next(iter(policy.trainable().values())).data.fill_(math.nan)
    with pytest.raises(RunError, match="not finite"):
        session.sample_turn(episodes)


def test_the_host_waits_once_in_16_tokens_and_every_step_is_one_graph(pretend, tmp_path):
    policy, _ = make_policy(LORA)
    prompts, waits = [make_prompt(policy, tmp_path, [size], seed=size[0]) for size in ((64, 64), (200, 90))], {}
    for tokens in (1, 65):
        session, _, episodes = start(policy, prompts, tokens)
        pretend.waits, pretend.replays, pretend.captures = 0, 0, []
        session.sample_turn(episodes)
        waits[tokens] = pretend.waits
    # A capture refuses any wait, and a replay has the recorded operations and shapes.
    assert (len(pretend.captures), pretend.replays) == (1, 63)
    assert waits == {1: 1, 65: 1 + 64 // 16}
    per_layer = len(pretend.captures[0].calls) / policy.model.config.get_text_config().num_hidden_layers
    assert per_layer <= 65  # with a third of what is done once a step


def test_the_cache_is_freed_with_its_session(tmp_path):
    policy, _ = make_policy(LORA)
    session, _, episodes = start(policy, [make_prompt(policy, tmp_path, [])], 8)
    gc.disable()
    try:
        session.sample_turn(episodes)
        cache, session = weakref.ref(session._cache), None
        assert cache() is None
    finally:
        gc.enable()


def test_short_answers_run_no_whole_burst(pretend, tmp_path):
    policy, _ = make_policy(LORA)
    sampler, prompt = local_sampler(policy), make_prompt(policy, tmp_path, [])
    sampling = Sampling(Distribution(1.0, policy.banned_ids, range(1, policy.backbone.head.out_features), 4), 100)
    for _ in range(6):
        group, pretend.replays = Group(prompt, [Episode((0,)), Episode((1,))]), 0
        sampler.start([group], sampling).sample_turn(group.episodes)
    assert [len(episode.ids) for episode in group.episodes] == [5, 5] and pretend.replays == 3


@pytest.mark.parametrize("name", ["tiny-qwen2-vl", "tiny-qwen2.5-vl", "tiny-qwen3-vl"])
def test_the_tower_s_operations_depend_neither_on_windows_nor_on_pictures(name, pretend, tmp_path):
    policy, counts = make_policy(name, max_pixels=10**6)[0], set()
    for sizes in ([(64, 64)], [(700, 500)], [(300, 200), (200, 500), (64, 64)]):
        pictures = make_prompt(policy, tmp_path, sizes, seed=sizes[0][0]).pictures
        pretend.operations, pretend.waits = [], 0
        policy.backbone.vision.features(pictures)
        names = [operation[0] for operation in pretend.operations]
        counts.add((names.count("_flash_attention_forward"), names.count("addmm"), pretend.waits))
    assert len(counts) == 1 and min(counts)[::2] == (2, 0)


def test_pictures_prepared_ahead_are_prepared_once(tmp_path, monkeypatch):
    policy, _ = make_policy(LORA)
    prepare, prepared = policy.family.pixels, []
    monkeypatch.setattr(policy.family, "pixels", lambda picture: prepared.append(picture.key) or prepare(picture))
    prompt = make_prompt(policy, tmp_path, [(64, 64), (90, 70)])
    sampler = local_sampler(policy)
    for _ in range(2):
        sampler.prepare_ahead(prompt.pictures)
    assert len(policy.backbone.vision.features(prompt.pictures)) and len(prepared) == 2
