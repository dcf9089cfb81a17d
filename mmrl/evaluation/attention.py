"""SE-GUI's filter: whether a model's attention, as it answers, falls on the labelled box."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers as hf
from torch import Tensor

from mmrl.console import progress_bar
from mmrl.errors import UserError, raise_problems
from mmrl.evaluation.eval_model import EvalModel
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Box, Size
from mmrl.models.family import Family
from mmrl.models.plain_inputs import batch_inputs
from mmrl.models.policy import Policy
from mmrl.models.prompt import Prompt, Segment
from mmrl.records.sample import Sample
from mmrl.rollout.harness import Harness
from mmrl.rollout.loop import reply_ids
from mmrl.scoring.task import Task

LEAST_PEAK = 0.2  # of the map's highest value
WATCHED = "mmrl_watched"


def check_attention(model: EvalModel, samples: Sequence[Sample]) -> None:
    images = getattr(model.viewer.processor, "image_processor", None) if isinstance(model.viewer, Family) else None
    if model.where.served or not (images and "image_grid_thw" in images.model_input_names):
        raise UserError("--attention needs a local model whose image tokens form one grid, as Qwen's and GLM's do")
    bare = (sample for sample in samples if len(sample.images) != 1 or not _labelled_box(model.rubric.task, sample))
    raise_problems([f"{sample.where}: --attention needs one picture, and one box in its label" for sample in bare])


def attends(model: EvalModel, samples: Sequence[Sample], responses: Sequence[str]) -> list[bool]:
    policy, found = model.load_policy(), []
    assert isinstance(model.harness, Harness)
    with progress_bar("Reading attention", len(samples)) as bar:
        for sample, response in zip(samples, responses, strict=True):
            ids = reply_ids(policy.family, response, model.rubric.thinks)
            grid = attention_map(policy, model.harness.prompt(model.rubric, sample), ids)
            box = _labelled_box(model.rubric.task, sample)
            assert box and sample.size
            found.append(is_on_target(grid, box, sample.size))
            bar.advance()
    return found


@torch.no_grad()
def attention_map(policy: Policy, prompt: Prompt, response: list[int]) -> Tensor:
    """Over the picture's grid of tokens, from those that predict the response: a mean of heads, layers and tokens."""
    layers: list[Tensor] = []
    count, usual = len(response), hf.AttentionInterface()["sdpa"]

    def watched(module: Any, query: Tensor, key: Tensor, *others: Any, scaling: float, **options: Any) -> Any:
        # Only these rows: every token's attention would take gigabytes on a large screenshot.
        keys = key[0].repeat_interleave(query.shape[1] // key.shape[1], 0)
        scores = (query[0, :, -count:] @ keys.mT).float() * scaling
        is_later = torch.ones_like(scores[0], dtype=torch.bool).triu(scores.shape[2] - count + 1)
        weights = scores.masked_fill(is_later, -torch.inf).softmax(-1).mean(0)
        layers.append(weights / weights[:, 1:].sum(1, keepdim=True))  # the first token only soaks attention up
        return usual(module, query, key, *others, scaling=scaling, **options)

    hf.AttentionInterface.register(WATCHED, watched)
    hf.AttentionMaskInterface.register(WATCHED, hf.AttentionMaskInterface()["sdpa"])
    policy.model.set_attn_implementation({"text_config": WATCHED})
    inputs = batch_inputs(policy, [[prompt, Segment(response[:-1])]], "right")
    with policy.autocast():
        policy.model(**inputs, use_cache=False, logits_to_keep=1)
    on_picture = torch.stack(layers).mean(0)[:, inputs["input_ids"][0] == policy.model.config.image_token_id]
    rows, columns = (inputs["image_grid_thw"][0, 1:] // policy.family.processor.image_processor.merge_size).tolist()
    return (on_picture / on_picture.sum(1, keepdim=True)).mean(0).view(rows, columns).cpu()


def is_on_target(grid: Tensor, box: Box, size: Size) -> bool:
    """Whether the box holds a peak, and more attention than the picture does on average."""

    def covered(start: float, end: float, count: int, length: int) -> Tensor:
        edges = torch.linspace(0, length, count + 1)
        return (edges[1:].clamp(max=end) - edges[:-1].clamp(min=start)).clamp(min=0)

    areas = covered(box.y1, box.y2, len(grid), size.height).outer(covered(box.x1, box.x2, grid.shape[1], size.width))
    has_peak = (grid[areas > 0] > LEAST_PEAK * grid.max()).any()
    return bool(has_peak and (grid * areas).sum() > grid.mean() * areas.sum())


def _labelled_box(task: Task[Any], sample: Sample) -> Box | None:
    task.draw(canvas := Canvas(), sample.answer)
    return canvas.boxes[0][0] if len(canvas.boxes) == 1 else None
