"""`mmrl export`: a run's model as one folder that plain transformers loads."""

from pathlib import Path

import peft
import torch

from mmrl import files
from mmrl.config.schema import ModelSettings
from mmrl.errors import UserError, suggestion
from mmrl.models.loading import load_policy
from mmrl.models.manifest import model_location, read_manifest
from mmrl.training.run_folder import RunFolder


def export_model(run: Path, out: Path, checkpoint: str | None, bfloat16: bool) -> None:
    files.require_empty(out)
    source = _checkpoint_folder(run, checkpoint) if checkpoint else model_location(run)
    manifest = read_manifest(source)
    if manifest is None:
        raise UserError(f"{run}: is neither an mmrl run nor a model that mmrl saved")
    # LoRA is merged in float32: in bfloat16, much of a small update would round away.
    policy = load_policy(ModelSettings(name=source, device="cpu", dtype="float32"), manifest.media)
    if policy.adapter and manifest.base_in_4bit:  # onto the rounded weights, and without rounding the sum again
        rounded = policy.adapter.unload().dequantize(torch.float32)
        policy.model, policy.adapter = peft.PeftModel.from_pretrained(rounded, source).merge_and_unload(), None
    elif policy.adapter:
        policy.model, policy.adapter = policy.adapter.merge_and_unload(), None
    if bfloat16:
        policy.model.bfloat16()
    with files.writing_folder(out.absolute()) as partial:
        policy.save(partial, manifest)


def _checkpoint_folder(run: Path, name: str) -> str:
    checkpoints = RunFolder(run).checkpoints
    named = {"best": checkpoints.best(), "latest": checkpoints.latest(), **{str(c.step): c for c in checkpoints.all()}}
    found = {key: checkpoint for key, checkpoint in named.items() if checkpoint}
    if name not in found:
        raise UserError(f"{run}: has no checkpoint '{name}'. {suggestion(name, found)}")
    return str(found[name].path)
