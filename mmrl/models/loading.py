"""Opening a model by name: its family first, which is quick, and its weights when they are needed."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf
from safetensors import SafetensorError

from mmrl.config.schema import MediaSettings, ModelSettings
from mmrl.console import say, tracked
from mmrl.errors import UserError, suggestion
from mmrl.files import read_json
from mmrl.models import cuda, quantization
from mmrl.models.chat import Chat
from mmrl.models.families.gemma4 import Gemma4
from mmrl.models.families.glm4v import Glm4V
from mmrl.models.families.internvl import InternVL
from mmrl.models.families.qwen import Qwen2VL, Qwen3VL, Qwen25VL
from mmrl.models.families.qwen4 import Qwen4
from mmrl.models.families.smolvlm import SmolVLM
from mmrl.models.family import Family
from mmrl.models.gpu_checks import checked_kernels
from mmrl.models.kernels import Kernels
from mmrl.models.llama_stack import LLAMA_LIKE
from mmrl.models.lora import lora_config, note_experts
from mmrl.models.manifest import model_location, read_manifest, weights_stamp
from mmrl.models.policy import Policy
from mmrl.models.shapes import RECURRENT, layer_types
from mmrl.models.shared_family import SharedFamily
from mmrl.models.tiny import TINY_MODELS, tiny_folder

FAMILIES = {
    name: family
    for family in (SmolVLM, Qwen2VL, Qwen25VL, Qwen3VL, Qwen4, InternVL, Gemma4, Glm4V)
    for name in family.model_types
}
# The language models that tests prove equal on packed tokens, each with the kinds of layer that it may have.
SHAREABLE_TEXT_MODELS = {
    **dict.fromkeys([*LLAMA_LIKE, "qwen3_moe", "qwen3_vl_moe_text", "glm4v_text"], ("full_attention",)),
    **dict.fromkeys(["qwen3_5_text", "qwen3_5_moe_text"], ("full_attention", RECURRENT)),
    **dict.fromkeys(["qwen4_text", "qwen4_moe_text"], ("indexed_attention", RECURRENT)),
    "gemma4_text": ("full_attention", "sliding_attention"),
}


def _bar_for_weights(factory: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """transformers' bars for loading and saving, in mmrl's form, which keeps them out of logs."""
    if options.get("desc") in ("Loading weights", "Writing model shards"):
        return tracked(list(arguments[0]), options["desc"])
    return factory(*arguments, **options)


hf.logging.set_tqdm_hook(_bar_for_weights)


def load_family(settings: ModelSettings, media: MediaSettings, runs_here: bool = True) -> Family:
    name = model_location(settings.name)
    base = _folder_or_id(_adapter_base(name) or name)
    trust = {"trust_remote_code": settings.trust_remote_code}
    with _reporting(name):
        config = hf.AutoConfig.from_pretrained(base, **trust)
        has_processor = (Path(name) / "tokenizer_config.json").is_file()
        processor = hf.AutoProcessor.from_pretrained(name if has_processor else base, **trust)
    if not hasattr(processor, "image_processor"):
        raise UserError(f"{name}: is not an image-text model")
    eos = None
    with suppress(OSError):  # the file is optional
        eos = hf.GenerationConfig.from_pretrained(base).eos_token_id
    chat = Chat(processor, eos if isinstance(eos, list) else [] if eos is None else [eos])

    manifest = read_manifest(name)
    coords = settings.coords or (manifest.coords if manifest else None)
    family = FAMILIES.get(config.model_type, Family)(config, processor, chat, media, coords)
    family.shared = settings.share_prompt and isinstance(family, SharedFamily) and _is_shareable(config)
    if runs_here and not family.shared:
        reason = "model.share_prompt is off" if not settings.share_prompt else "mmrl cannot share its prompts"
        say(f"{name} takes the plain path, as {reason}: each response reads its prompt and images anew.")
    return family


def load_policy(
    settings: ModelSettings,
    media: MediaSettings,
    *,
    family: Family | None = None,
    device: torch.device | None = None,
    for_training: bool = False,
    on_host: bool = False,
    checkpoint: Path | None = None,
) -> Policy:
    """The model `settings.name`, or a `checkpoint` trained from it.

    `on_host` is for sharding. It leaves the weights as they are stored, mapped from their files and not yet read.
    """
    family = family or load_family(settings, media)
    device = device or choose_device(settings)
    name = model_location(settings.name)
    adapter_base = _adapter_base(name)
    weights = str(checkpoint or name)
    base = (adapter_base or name) if _adapter_base(weights) else weights

    bfloat16 = uses_bfloat16(settings, device)
    # Small updates vanish in bfloat16, so weights that train stay in float32 and only the arithmetic is narrowed.
    narrow_weights = bfloat16 and not (for_training and settings.lora is None)
    dtype = torch.bfloat16 if narrow_weights else torch.float32
    in_4bit = _wants_4bit(settings, name, for_training)
    options: dict[str, Any] = {"dtype": dtype}
    if on_host and base == weights and settings.lora is None:
        # Without the config's word for it, the type is that of the files.
        options = {"dtype": "auto", "config": _with_dtype(copy.deepcopy(family.config), None)}
    elif in_4bit:
        options |= quantization.loading_options(weightless_model(settings, family), dtype, device)
    with _reporting(base):
        model = hf.AutoModelForImageTextToText.from_pretrained(
            _folder_or_id(base),
            use_safetensors=True,
            use_kernels=False,  # else a load onto a GPU fetches code from the hub, some of it without a backward pass
            trust_remote_code=settings.trust_remote_code,
            **options,
        )
    _with_dtype(model.config, dtype)
    if in_4bit:
        quantization.keep_differentiable(model)
    elif not on_host:
        model.to(device)
    if for_training:
        note_experts(model, settings)
    adapter = None
    if base != weights:
        adapter = _load_adapter(model, weights, settings, for_training)
        if for_training and settings.lora is None:
            model, adapter = adapter.merge_and_unload().requires_grad_(), None
    elif settings.lora and for_training:
        adapter = peft.get_peft_model(model, lora_config(model, settings))
    if device.type == "cuda":  # cuDNN's attention makes a plan for each new length, which takes up to 0.4 s
        torch.backends.cuda.enable_cudnn_sdp(False)
    compute = torch.bfloat16 if bfloat16 else torch.float32
    kernels = checked_kernels(family.config, device, compute) if family.shared else Kernels(device, compute)
    kernels.compiled = bool(settings.compile)
    policy = Policy(model, family, adapter, adapter_base or name, kernels, media.cache_mb)
    policy.set_checkpointing(bool(settings.activation_checkpointing))
    return policy


def revision(name: str) -> object:
    """A stamp of the weights behind a name: a folder's files, or a hub model's commit."""
    name = _folder_or_id(model_location(name))
    if not Path(name).is_dir():
        return hf.utils.cached_file(name, "config.json")
    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(Path(name).glob("*.*"))]
    return stamps, revision(base) if (base := _adapter_base(name)) else None


def weightless_model(settings: ModelSettings, family: Family) -> Any:
    config = copy.deepcopy(family.config)
    with _reporting(settings.name), torch.device("meta"):
        return hf.AutoModelForImageTextToText.from_config(config, trust_remote_code=settings.trust_remote_code)


def check_4bit(settings: ModelSettings) -> None:
    """Raise what `load_policy` would about training on a 4-bit base."""
    if _wants_4bit(settings, model_location(settings.name), for_training=True):
        quantization.require_library()


def meta_model(settings: ModelSettings, family: Family) -> Any:
    """The model as it would be trained, without weights."""
    model = weightless_model(settings, family)
    if settings.lora:
        with torch.device("meta"):
            peft.inject_adapter_in_model(lora_config(model, settings), model)
    return model


def uses_bfloat16(settings: ModelSettings, device: torch.device) -> bool:
    if settings.dtype == "bfloat16" and device.type == "cuda" and not cuda.has_bfloat16(device):
        raise UserError("model.dtype is bfloat16, which this GPU lacks. Leave it out, to compute in float32.")
    return settings.dtype == "bfloat16" or (settings.dtype == "auto" and cuda.has_bfloat16(device))


def base_and_adapter(name: str) -> tuple[str, Path | None]:
    """The folder or hub id of a model's own weights, and the folder of the adapter on them, if it is one."""
    name = model_location(name)
    base = _adapter_base(name)
    return _folder_or_id(base or name), Path(name) if base else None


def choose_device(settings: ModelSettings) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UserError("model.device is cuda, but PyTorch sees no CUDA device")
    return torch.device("cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu")


def _with_dtype(config: Any, dtype: torch.dtype | None) -> Any:
    for part in (config, *filter(None, (getattr(config, name, None) for name in config.sub_configs))):
        part.dtype = dtype
    return config


def _wants_4bit(settings: ModelSettings, name: str, for_training: bool) -> bool:
    trained_so = bool((manifest := read_manifest(name)) and manifest.base_in_4bit)
    if for_training and trained_so and not settings.load_in_4bit:
        raise UserError(f"{name}: was trained on a 4-bit base. Set model.load_in_4bit, or merge it with mmrl export.")
    return settings.load_in_4bit or trained_so


def _is_shareable(config: Any) -> bool:
    text = config.get_text_config()
    is_causal = getattr(text, "use_bidirectional_attention", None) != "all"
    return is_causal and set(layer_types(config)) <= set(SHAREABLE_TEXT_MODELS.get(text.model_type, ()))


def _adapter_base(name: str) -> str | None:
    """The model under a LoRA adapter's folder; None for anything else."""
    adapter_config = Path(name) / "adapter_config.json"
    if not adapter_config.is_file():
        return None
    manifest = read_manifest(name)
    base = str((manifest and manifest.base) or read_json(adapter_config)["base_model_name_or_path"])
    if manifest and manifest.base_stamp and weights_stamp(base) != manifest.base_stamp:
        raise UserError(f"{name}: the model under this adapter, {base}, is gone or has changed since it was trained")
    return base


def _folder_or_id(name: str) -> str:
    if name in TINY_MODELS:
        return str(tiny_folder(name))
    if name.startswith("tiny-") and "/" not in name and not Path(name).exists():
        raise UserError(f"unknown model '{name}'. {suggestion(name, TINY_MODELS)}")
    if (Path(name).is_absolute() or name.count("/") > 1 or name.startswith(".")) and not Path(name).is_dir():
        raise UserError(f"model {name}: no such folder")
    return name


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"model {name} cannot be loaded, from a folder or from the hub: {error}") from None


def _load_adapter(model: Any, folder: str, settings: ModelSettings, for_training: bool) -> Any:
    if not (Path(folder) / "adapter_model.safetensors").is_file():
        raise UserError(f"{folder}: has no adapter_model.safetensors. mmrl does not load pickled weights.")
    wanted = lora_config(model, settings) if for_training and settings.lora else None
    with _reporting(folder):
        adapter = peft.PeftModel.from_pretrained(model, folder, is_trainable=for_training, torch_device="cpu")
    stored = adapter.peft_config["default"]
    adapted = {*adapter.base_model.targeted_module_names, *adapter.base_model.targeted_parameter_names}
    asked = wanted and (wanted.r, wanted.lora_alpha, {*wanted.target_modules, *(wanted.target_parameters or ())})
    if asked and asked != (stored.r, stored.lora_alpha, adapted):
        raise UserError(
            f"{folder}: its adapter (rank {stored.r}, alpha {stored.lora_alpha}, {len(adapted)} layers) is not the one "
            "that model.lora and model.train_vision describe. Match them, or merge it first with mmrl export."
        )
    return adapter
