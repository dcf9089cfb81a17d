"""An estimate of each process's peak memory on its device, from the model's shapes alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from mmrl.config.schema import Config
from mmrl.models.loading import FAMILIES, uses_bfloat16
from mmrl.models.policy import language_module_names
from mmrl.models.quantization import quantized_layers
from mmrl.models.shapes import cached_values_per_token, state_bytes, tower_heads
from mmrl.rollout import sizing
from mmrl.rollout.session import TOKENS_WORTH_PACKING
from mmrl.sequences.logprobs import LOGITS_PER_CHUNK
from mmrl.sequences.micro_batches import MOST_PASS_TOKENS, cpu_budget
from mmrl.training.activations import WORKING_LAYERS, layer_costs

BYTES_IN_4BIT = 0.5625  # with a float32 scale for every 64 weights
KEPT_BY_TOWER = 18  # what a block keeps of a patch for the backward pass, in multiples of its width


@dataclass(frozen=True)
class Memory:
    """In bytes. Sampling and learning take turns, unless they overlap."""

    weights: float
    optimizer: float
    learning: float
    sampling: float
    overlapped: bool

    @property
    def peak(self) -> float:
        phases = self.learning + self.sampling if self.overlapped else max(self.learning, self.sampling)
        return self.weights + self.optimizer + phases


class PassCost(NamedTuple):
    """The bytes of one pass forward and backward."""

    fixed: float  # gradients, a chunk of logits, and copies of weights
    kept_per_token: float  # from the forward pass until the backward pass
    working_per_token: float
    per_image_token: float  # beyond those, in a vision tower that trains

    def activations(self, tokens: int, image_tokens: int) -> float:
        return tokens * (self.kept_per_token + self.working_per_token) + image_tokens * self.per_image_token


class _Weights(NamedTuple):
    """Numbers of weights, and the bytes of all."""

    whole: int
    language: int
    trained: int
    stored_bytes: float


def pass_cost(model: Any, config: Config, device: torch.device, shards: int, checkpointing: bool) -> PassCost:
    text, weights = model.config.get_text_config(), _weights(model, config, device)
    size, lora, layers = _value_size(config, device), config.model.lora, text.num_hidden_layers
    # Without LoRA and sharding, the stream between the layers is as wide as the weights that train.
    stream = (size if lora or shards > 1 else 4) * text.hidden_size
    costs = layer_costs(model, size, stream, config.model.load_in_4bit, trains_experts=not lora or lora.experts)
    kept = layers * stream * getattr(text, "hc_count", 1) if checkpointing else sum(cost.kept for cost in costs)

    fixed = 4 * weights.trained / shards + 3 * 4 * LOGITS_PER_CHUNK[device.type]
    if shards == 1 and size == 2 and not checkpointing:  # rounded or padded copies, kept for the backward pass
        fixed += size * (
            weights.trained + bool(lora and config.model.train_vision) * (weights.whole - weights.language)
        )
    if not lora:  # the gradients of the embedding and the output layer arrive whole, and are then added
        fixed += (size + 4) * text.vocab_size * text.hidden_size
    if shards > 1:  # all but the layers is whole during a pass, and two layers at a time; gradients too
        layer = sum(weight.numel() for weight in model.get_decoder().layers[0].parameters())
        fixed += size * (weights.whole - (layers - 2) * layer) * (1 if lora else 2)
    tower = size * _tower_values_per_token(model.config, checkpointing) * config.model.train_vision
    return PassCost(fixed, kept, max(cost.working for cost in costs), tower)


def estimate(
    model: Any, config: Config, device: torch.device, prompt_tokens: int, processes: int, least: bool = False
) -> Memory:
    """One rank's bytes, from a model on the meta device. vLLM's are not counted: it takes what it is given.

    A GPU sizes its passes and its cache from what is free. Its estimate is for one whole group at a time, or with
    `least` for the smallest pass, under activation checkpointing unless the config rules that out.
    """
    rollout, weights, size = config.rollout, _weights(model, config, device), _value_size(config, device)
    shards, on_gpu = processes if config.parallel == "fsdp" else 1, device.type == "cuda"
    prompts = 1 if on_gpu else -(-config.train.prompts_per_step // processes)
    width = 1 if config.train.imitates else rollout.group_size
    response = rollout.max_new_tokens * (1 if least else rollout.turns_in_view)
    group = prompt_tokens + width * response

    asked = config.model.activation_checkpointing
    checkpointing = least and on_gpu if asked is None else asked
    budget = config.train.micro_batch_tokens or (MOST_PASS_TOKENS if on_gpu else cpu_budget(checkpointing))
    tokens = min(prompts * group, max(0 if least and on_gpu else budget, prompt_tokens + response))
    is_known = model.config.model_type in FAMILIES  # else only weights, gradients and the optimiser are counted
    cost = (
        pass_cost(model, config, device, shards, checkpointing)
        if is_known
        else PassCost(4 * weights.trained / shards, 0, 0, 0)
    )
    learning = cost.fixed + cost.activations(tokens, prompt_tokens * max(1, tokens // group))

    stored, sampling = weights.stored_bytes / shards, 0.0
    if rollout.engine_traits.runs_policy:
        has_copy = shards > 1 or bool(config.staleness)
        stored += size * (weights.whole if shards > 1 else weights.trained * has_copy)
        if is_known and on_gpu:
            sampling = sizing.working_bytes(prompt_tokens)
            sampling += sizing.group_bytes(model.config, prompt_tokens, width, response, size, rollout.max_turns > 1)
            sampling += size * weights.trained * (size == 2 and not has_copy)  # rounded once for all its steps
        elif is_known:
            at_once = min(prompts, rollout.responses_at_once / width)
            sampling = size * at_once * group * cached_values_per_token(model.config)
            sampling += at_once * (1 + width) * state_bytes(model.config, size)
            is_packed = size == 4 and bool(config.model.lora) and rollout.max_new_tokens >= TOKENS_WORTH_PACKING
            stored += 2 * weights.language * is_packed
    optimizer = 4 * weights.trained * (3 if config.train.objective.needs_reference else 2) / shards
    return Memory(stored, optimizer, learning, sampling, bool(config.staleness))


def may_shard(config: Config) -> bool:
    """Whether mmrl is left to choose between ddp and fsdp."""
    return config.parallel is None and not config.model.load_in_4bit


def describe(model: Any, config: Config, device: torch.device, prompt_tokens: int) -> list[str]:
    size = _value_size(config, device)
    if size == 2 and config.model.device != "cpu":  # so that a machine without a GPU can estimate for one
        device = torch.device("cuda")
        config = config.model_copy(update={"model": config.model.model_copy(update={"dtype": "bfloat16"})})
    if device.type == "cuda" and may_shard(config) and not config.model.lora:
        config = config.model_copy(update={"parallel": "fsdp"})
    dtype = "bfloat16" if size == 2 else "float32"
    lines = [f"Estimated memory in {dtype}, for prompts of {prompt_tokens} tokens, in GB per process:"]
    for processes in (1, 2, 4, 8, 16) if config.parallel == "fsdp" else (1,):
        memory, least = (estimate(model, config, device, prompt_tokens, processes, least) for least in (False, True))
        parts = ", ".join(f"{name} {value / 1e9:.1f}" for name, value in vars(memory).items() if name != "overlapped")
        among = f" among {processes}" if config.parallel == "fsdp" else ""
        slower = f"; with smaller, slower passes {least.peak / 1e9:.1f}" if device.type == "cuda" else ""
        lines.append(f"    peak {memory.peak / 1e9:.1f}{among} ({parts}){slower}")
    if model.config.model_type not in FAMILIES:
        lines.append("    Activations and the sampler's cache come on top, as mmrl does not know this model's layers.")
    if config.rollout.takes_turns_on_device:
        needed = size * sum(weight.numel() for weight in model.parameters()) / 1e9
        lines.append(f"    While sampling, vLLM needs {needed:.1f} beside weights and optimizer, and fills the rest.")
    return lines


def _value_size(config: Config, device: torch.device) -> int:
    return 2 if config.model.dtype == "bfloat16" or uses_bfloat16(config.model, device) else 4


def _weights(model: Any, config: Config, device: torch.device) -> _Weights:
    language, size = language_module_names(model), _value_size(config, device)
    quantized = quantized_layers(model) if config.model.load_in_4bit else set()
    count = in_language = trained = 0
    stored = 0.0
    for name, weight in model.named_parameters():
        owner, number = name.rpartition(".")[0], weight.numel()
        count, in_language = count + number, in_language + number * (owner in language)
        trained += number * (weight.requires_grad and (config.model.train_vision or owner in language))
        stored += number * (4 if weight.requires_grad else BYTES_IN_4BIT if owner in quantized else size)
    return _Weights(count, in_language, trained, stored)


def _tower_values_per_token(config: Any, checkpointing: bool) -> float:
    vision, heads = config.vision_config, tower_heads(config)
    depth = getattr(vision, "depth", None) or vision.num_hidden_layers
    patches = (
        getattr(config, "scale_factor", None)
        or getattr(vision, "pooling_kernel_size", None)
        or getattr(vision, "spatial_merge_size", 2)
    ) ** 2
    widths = WORKING_LAYERS * KEPT_BY_TOWER + depth * (1 if checkpointing else KEPT_BY_TOWER)
    return float(patches * heads.queries * heads.size * widths)
