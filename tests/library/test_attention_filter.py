"""`mmrl data probe --attention`: SE-GUI's filter."""

import pytest
import torch
from helpers import cli_json, noise_image, read_lines, run_cli, write_lines

from mmrl.config.schema import MediaSettings, ModelSettings
from mmrl.evaluation.attention import attention_map, is_on_target
from mmrl.media.geometry import Box, Size
from mmrl.media.probe import probe_images
from mmrl.models.chat import conversation
from mmrl.models.loading import load_policy
from mmrl.models.plain_inputs import batch_inputs
from mmrl.models.prompt import Segment


def test_the_map_is_that_of_transformers_own_attention_weights():
    policy = load_policy(ModelSettings(name="tiny-qwen2.5-vl"), MediaSettings(max_pixels=112 * 168))
    family, path = policy.family, str(noise_image("a.png", (168, 112)))
    prompt, response = (
        family.prompt(conversation(None, "Find", 1), [probe_images([path])[path]], None, False),
        [9, 8, 7],
    )
    ours = attention_map(policy, prompt, response)

    policy.model.set_attn_implementation("eager")
    inputs = batch_inputs(policy, [[prompt, Segment(response[:-1])]], "right")
    weights = torch.cat(policy.model(**inputs, output_attentions=True).attentions).mean(1)[:, -3:]
    weights = (weights / weights[..., 1:].sum(-1, keepdim=True)).mean(0)
    weights = weights[:, inputs["input_ids"][0] == policy.model.config.image_token_id]
    assert torch.allclose(ours, (weights / weights.sum(1, keepdim=True)).mean(0).view(4, 6), atol=1e-6)


@pytest.mark.parametrize(
    ("box", "expected"), [((0, 0, 20, 20), True), ((50, 50, 100, 100), False), ((60, 0, 90, 20), False)]
)
def test_a_box_needs_a_peak_and_more_than_the_mean(box, expected):
    assert is_on_target(torch.tensor([[0.7, 0.2], [0.05, 0.05]]), Box(*box), Size(100, 100)) == expected


def test_each_record_gets_its_verdict_and_other_data_is_refused():
    boxes = [0, 0, 56, 56], [56, 0, 112, 56]
    write_lines(
        "d.jsonl", [{"question": "Find", "answer": box, "image": str(noise_image("a.png", (112, 56)))} for box in boxes]
    )
    asked = "data", "probe", "tiny-qwen2.5-vl", "--data=d.jsonl", "--out=p.jsonl", "--attention", "--max-new-tokens=3"
    cli_json(*asked, "--task=grounding", "--samples=2")
    assert all(isinstance(row["attends"], bool) for row in read_lines("p.jsonl"))
    write_lines("d.jsonl", [{"question": "How many?", "answer": 1, "image": "a.png"}])
    assert "one box in its label" in run_cli(*asked, "--task=counting").err
