"""A workload's steps under mmrl and its peers. Each returns every step's seconds by phase, and its peak memory."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image
from workloads import GROUP, LEARNING_RATE, QUESTION, RANK, Workload, peak_gigabytes

import mmrl


def run_mmrl(work: Workload, data: Path, steps: int, shared: bool = True) -> dict:
    output = data.parent / f"mmrl-{shared}"
    rows = mmrl.train(work.config(data, steps, output), f"model.share_prompt={shared}").metrics
    pictures = work.prompts * (work.frames or bool(work.side))
    for row in rows:
        assert work.least_tokens or row["completion_tokens"] == work.prompts * GROUP * work.tokens
        assert (work.teacher or row["tied_groups"] == work.tied) and (work.cached or row["images_encoded"] >= pictures)
    for path in (output / "rollouts").glob("step-*"):  # equal responses would be learned once
        responses = [(row["group"], row["response"]) for row in map(json.loads, path.read_bytes().splitlines())]
        assert len(set(responses)) == len(responses)
    return {
        "steps": [(row["seconds"] - row["seconds/learn"], row["seconds/learn"]) for row in rows],
        "response_tokens": [row["completion_tokens"] for row in rows],
        "learner_tokens": [row["learner_tokens"] for row in rows],
        "gigabytes": peak_gigabytes(work.device),
        "logprob_gap": max(row["logprob_gap"] or 0 for row in rows),
    }


def run_plain(work: Workload, data: Path, steps: int) -> dict:
    return run_mmrl(work, data, steps, shared=False)


def run_trl(work: Workload, data: Path, steps: int) -> dict:
    images = [{"image": Image.open(path)} for path in sorted(data.parent.glob("images/*"))]
    rows = [{"prompt": [{"role": "user", "content": QUESTION}], **own} for own in images or [{}] * steps * work.prompts]
    if work.teacher:  # TRL's distillation samples once for each row
        rows = [row for row in rows for _ in range(GROUP)]
    response_tokens: list[int] = []

    def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
        response_tokens.append(sum(map(len, completion_ids)))
        assert work.least_tokens or response_tokens[-1] == work.tokens * GROUP * work.prompts
        return [random.random() for _ in completion_ids]

    phases = time_trl(work, rows, reward, steps, data.parent)
    return {"steps": phases, "response_tokens": response_tokens, "gigabytes": peak_gigabytes(work.device)}


def run_swift(python: str, work: Workload, data: Path, steps: int) -> dict:
    """`python` is that of an environment with ms-swift, which pins older libraries."""
    out, script = data.with_name("swift.json"), Path(__file__).with_name("swift_peer.py")
    arguments = [work.model, data.with_name("images"), QUESTION, work.tokens, steps, out]
    subprocess.run([python, script, *map(str, arguments)], check=True, stdout=sys.stderr)
    return json.loads(out.read_text())


def time_trl(work: Workload, rows: list[dict], reward: Callable, steps: int, folder: Path) -> list[tuple[float, float]]:
    """Each step's seconds of sampling, and of learning."""
    import datasets
    import peft
    import torch
    import transformers
    import trl

    from mmrl.models.loading import load_family
    from mmrl.training.method import load_plan

    config = load_plan(work.config(folder, steps, folder)).stages[0]
    family = load_family(config.model, config.media)  # for a processor with the same limit on pixels
    model = transformers.AutoModelForImageTextToText.from_pretrained(work.model, dtype=getattr(torch, work.dtype))
    if work.device == "cuda":
        _speed_up_attention(model)
    marks: list[float] = []  # for each step: its start, the end of sampling, and its end

    def mark(*_: object, **__: object) -> None:
        if work.device == "cuda":
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    class Stopwatch(transformers.TrainerCallback):
        on_step_begin = on_step_end = mark

    class Trainer(trl.DistillationTrainer if work.teacher else trl.GRPOTrainer):
        def _generate(self, *arguments: object, **keywords: object) -> object:
            sampled = super()._generate(*arguments, **keywords)
            mark()
            return sampled

    banned = [*family.chat.media_ids, family.chat.tokenizer.pad_token_id]
    least = work.least_tokens or work.tokens
    sampler = {"generation_kwargs": {"min_new_tokens": least, "suppress_tokens": banned, "use_cache": True}}
    if work.vllm:
        sampler = {
            "use_vllm": True,
            "vllm_mode": "colocate",
            "vllm_enable_sleep_mode": True,
            "vllm_max_model_length": 4096,
        }
        sampler["generation_kwargs"] = {"min_tokens": least, "logit_bias": dict.fromkeys(banned, -100)}
    config_class, own, signal = trl.GRPOConfig, {"num_generations": GROUP, "beta": work.kl}, reward
    if work.teacher:
        signal = transformers.AutoModelForImageTextToText.from_pretrained(work.teacher, dtype=model.dtype)
        config_class, own = trl.DistillationConfig, {}
    settings = config_class(
        output_dir=str(folder / "trl"),
        max_steps=steps,
        per_device_train_batch_size=work.sequences_per_pass,
        gradient_accumulation_steps=work.prompts * GROUP // work.sequences_per_pass,
        **own,
        max_completion_length=work.tokens,
        **sampler,
        learning_rate=LEARNING_RATE,
        use_cpu=work.device == "cpu",
        bf16=work.dtype == "bfloat16",
        activation_checkpointing=work.checkpointing,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    targets = "all-linear" if work.train_vision else r".*(text|language)_model.*_proj(_[a-z]+)?"
    trainer = Trainer(
        model,
        signal,
        settings,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=family.processor,
        peft_config=peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=targets),
        callbacks=[Stopwatch()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return [(sampled - start, end - sampled) for start, sampled, end in zip(*[iter(marks)] * 3, strict=True)]


def _speed_up_attention(model: object) -> None:
    """Give TRL what flash-attn would: one call for all windows of Qwen's tower, and none of cuDNN's planning."""
    import torch
    import transformers
    from torch.nn.attention.varlen import varlen_attn

    def attend(_: object, *heads: torch.Tensor, cu_seq_lens_q: torch.Tensor, max_length_q: int, **__: object) -> tuple:
        query, key, value = (part[0].transpose(0, 1) for part in heads)
        return varlen_attn(query, key, value, cu_seq_lens_q, cu_seq_lens_q, int(max_length_q), int(max_length_q)), None

    transformers.AttentionInterface.register("flash_of_torch", attend)
    model.config.vision_config._attn_implementation = "flash_of_torch"
    torch.backends.cuda.enable_cudnn_sdp(False)
