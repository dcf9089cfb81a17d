"""The workloads of `speed.py` for a GPU: models with random weights, and pictures of varied sizes."""

import math
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from PIL import Image
from trainers import run_mmrl, run_trl
from workloads import GROUP, QUESTION, Workload, in_own_process, write_random_model

# A response ends with a chance of one in 32 at each token from the 96th on, so its mean length is about 128.
WORK = Workload(
    "Qwen2.5-VL-3B",
    tokens=192,
    least_tokens=96,
    prompts=8,
    side=896,
    varied=True,
    device="cuda",
    dtype="bfloat16",
    sequences_per_pass=4,
)
# transformers' reference code for linear attention keeps too much for TRL to do without activation checkpointing.
QWEN35 = replace(
    WORK,
    title="Qwen3.5-4B",
    shape="Qwen3.5-4B",
    tokens=128,
    least_tokens=None,
    sequences_per_pass=16,
    checkpointing=True,
)
WORKLOADS = {"gpu": WORK, "gpu-qwen3.5": QWEN35}
TOY = replace(WORK, title="A toy", tokens=12, least_tokens=4, prompts=2, side=112, device="cpu")
PEAK_TFLOPS = {"H100 80GB HBM3": 989, "H200": 989, "H100 PCIe": 756, "A100": 312, "4090": 165}  # dense bfloat16
DECODED_ROWS, DECODED_TOKENS = 64, 128


def write_model(work: Workload) -> dict:
    """Random weights never end a response, so the last token is made as likely as the workload needs."""
    import torch

    from mmrl.models import stand_in

    torch.set_grad_enabled(False)
    model, processor = stand_in.stand_in(torch.device(work.device), toy=work.device == "cpu")
    decoder, end = model.get_decoder(), processor.tokenizer.eos_token_id
    decoder.embed_tokens.weight[:, 0] = 1  # a channel that is the same for every token, and that no layer changes
    for layer in decoder.layers:
        layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
    picture = Image.frombytes("RGB", (8, 8), random.Random(0).randbytes(192)).resize((work.side, work.side))
    inputs = processor(images=[picture], text="<|vision_start|><|image_pad|><|vision_end|>", return_tensors="pt")
    ids = torch.cat([inputs["input_ids"], torch.randint(1000, model.lm_head.out_features, (1, work.tokens))], 1)
    inputs |= {
        "input_ids": ids,
        "attention_mask": None,
        "mm_token_type_ids": (ids == model.config.image_token_id).int(),
    }
    inputs = {name: value.to(work.device) for name, value in inputs.items() if value is not None}
    hidden = model.model(**inputs).last_hidden_state[0, work.least_tokens - work.tokens :]
    odds = model.lm_head(hidden).float().log_softmax(-1)[:, end]
    chance = 3 / (work.tokens - work.least_tokens)
    decoder.embed_tokens.weight[end, 0] += (math.log(chance / (1 - chance)) - odds.mean()) / hidden[:, 0].float().mean()
    stand_in.save(model, processor, Path(work.model))
    text = model.config.get_text_config()
    return {
        "body": sum(weight.numel() for weight in decoder.layers.parameters()),
        "head": model.lm_head.weight.numel(),
        "attention": text.num_hidden_layers * text.hidden_size,
    }


def mmrl_with_decoding(work: Workload, data: Path, steps: int) -> dict:
    import torch

    card = torch.cuda.get_device_name() if work.device == "cuda" else "a CPU"
    return run_mmrl(work, data, steps) | {"decoded": decoding_rate(work, data), "card": card}


def decoding_rate(work: Workload, data: Path) -> float:
    """Tokens a second with every row running: the time of long turns, less that of turns of one token."""
    from mmrl.media.probe import probe_images
    from mmrl.models.chat import conversation
    from mmrl.models.loading import load_policy
    from mmrl.rollout.local import local_sampler
    from mmrl.sequences.distribution import Distribution, Sampling
    from mmrl.sequences.episode import Episode, Group
    from mmrl.training.method import load_plan

    config = load_plan(work.config(data, 1, data.parent)).stages[0]
    policy = load_policy(config.model, config.media, for_training=True)
    files = probe_images(map(str, sorted(data.parent.glob("images/*"))[: DECODED_ROWS // GROUP])).values()
    sampler, prompts = (
        local_sampler(policy),
        [policy.family.prompt(conversation(None, QUESTION, 1), [f]) for f in files],
    )

    def seconds(tokens: int) -> float:
        groups = [Group(prompt, [Episode((g, i)) for i in range(GROUP)]) for g, prompt in enumerate(prompts)]
        started = time.perf_counter()
        session = sampler.start(groups, Sampling(Distribution(1.0, policy.banned_ids), tokens))
        session.sample_turn([episode for group in groups for episode in group.episodes])
        return time.perf_counter() - started

    long, short = (min(seconds(tokens) for _ in range(3)) for tokens in (1 + DECODED_TOKENS, 1))
    return len(prompts) * GROUP * DECODED_TOKENS / (long - short)


def learner_flops(shape: dict, work: Workload, tokens: float, response_tokens: float) -> float:
    """What one step needs, with each prompt once: forward, and backward to the inputs. LoRA's own share is left out."""
    prompt, response = (tokens - response_tokens) / work.prompts, response_tokens / work.prompts / GROUP
    pairs = work.prompts * (prompt**2 / 2 + GROUP * response * (prompt + response / 2))
    return 4 * (shape["body"] * tokens + shape["head"] * response_tokens) + 12 * shape["attention"] * pairs


def table_row(name: str, result: dict, work: Workload, our_step: float) -> str:
    sampling, learning = phases(result)
    tokens, step = fmean(result["response_tokens"][1:] or result["response_tokens"]), sampling + learning
    times = " | ".join(f"{seconds:.2f} s" for seconds in (step, sampling, learning))
    return (
        f"| {name} | {times} | {step / our_step:.1f} | {sum(result['steps'][0]):.1f} s | "
        f"{tokens / work.prompts / GROUP:.0f} | {tokens / sampling:,.0f} | {result['gigabytes']:.1f} |"
    )


def phases(result: dict) -> list[float]:
    return [fmean(phase) for phase in zip(*result["steps"][1:] or result["steps"], strict=True)]


def report(work: Workload, steps: int, cold_baseline: bool, only_mmrl: bool, folder: Path) -> Iterator[str]:
    """Each line as soon as it is known."""
    work = replace(work, model=str(folder / "model"))
    shape = in_own_process(write_random_model if work.shape else write_model, work)
    data = work.data(steps + 1, folder / "data")
    ours = in_own_process(mmrl_with_decoding, work, data, steps + 1)
    yield f"{work.title} on {ours['card']}, torch {version('torch')}"
    tokens, learning = fmean(ours["learner_tokens"][1:]), phases(ours)[1]
    learner = f"mmrl's learner: {tokens / learning:,.0f} tokens a second"
    if shape and (peak := next((tflops for name, tflops in PEAK_TFLOPS.items() if name in ours["card"]), None)):
        tflops = learner_flops(shape, work, tokens, fmean(ours["response_tokens"][1:])) / learning / 1e12
        learner += f", {tflops:.0f} TFLOP/s, {tflops / peak:.1%} of the card's peak"
    yield learner
    yield f"mmrl's decoding at {DECODED_ROWS} rows: {ours['decoded']:,.0f} tokens a second"
    yield f"mmrl's largest logprob_gap: {ours['logprob_gap']:.3f}"
    yield "| Trainer | Step | Sampling | Learning | Ratio | First step | Response tokens | Sampled a second | Peak GB |"
    yield "|---" * 9 + "|"
    yield table_row("mmrl", ours, work, our_step := sum(phases(ours)))
    baselines = {"TRL": work} | ({"TRL with vLLM": replace(work, vllm=True)} if find_spec("vllm") else {})
    for name, baseline in {} if only_mmrl else baselines.items():
        theirs = in_own_process(run_trl, baseline, data, 1 if cold_baseline else steps + 1)
        yield table_row(name, theirs, work, our_step)
