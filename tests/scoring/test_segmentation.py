"""The task segmentation: Seg-Zero's reward, and masks as pycocotools has them."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from helpers import grade, load, noise_image, reward, write_lines
from hypothesis import given
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco

import mmrl
from mmrl.media.geometry import Box, Point, Size
from mmrl.scoring.masks import Mask
from mmrl.tasks.segmentation import Region, Segmentation
from mmrl.training.method import load_plan

SIDES = {"width": 840, "height": 840}
LABELS = [{"bbox": [0, 0, 100, 100], "point": [50, 50]}, {"bbox": [400, 400, 600, 600], "point": [500, 500]}]


def said(*objects):
    return json.dumps([{"bbox_2d": box, "point_2d": point} for box, point in objects])


def test_the_worked_example():
    answer = said(([2, 2, 100, 100], [55, 50]), ([430, 430, 600, 600], [590, 590]), ([700, 0, 800, 50], [750, 20]))
    terms = grade("segmentation", LABELS, f"<think>Two.</think><answer>{answer}</answer>", style="think", **SIDES).terms
    weights = load_plan("seg-zero").stages[0].data[0].rewards
    assert sum(weights[name] * value for name, value in terms.items()) == pytest.approx(5.33, abs=0.005)


def test_rightly_finding_nothing_earns_everything():
    assert [reward("segmentation", label, "[]", **SIDES) for label in ([], LABELS)] == [1, 0]


def test_with_a_mask_any_point_on_it_counts_and_none_in_its_hole():
    ring = np.zeros((840, 840), bool)
    ring[100:500, 100:500], ring[200:400, 200:400] = True, False
    label = [{"segmentation": Mask.of(ring).as_json()}]
    rewards = [
        reward("segmentation", label, said(([100, 100, 500, 500], p)), **SIDES) for p in ([480, 110], [300, 300])
    ]
    assert rewards == pytest.approx([1, 2 / 3])


@given(arrays(bool, (7, 5)))
def test_a_mask_is_read_as_pycocotools_reads_it(pixels):
    runs = coco.encode(np.asfortranarray(pixels, np.uint8))
    mask = Mask.read({"size": [7, 5], "counts": runs["counts"].decode()}, Size(5, 7))
    assert (mask.pixels() == coco.decode(runs)).all()
    assert [[mask.contains(Point(x + 0.5, y + 0.5)) for x in range(5)] for y in range(7)] == pixels.tolist()
    assert not pixels.any() or mask.contains(mask.inner_point())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"size": [7, 5], "counts": [3, 900]}, "do not add up"),
        ({"size": [5, 7], "counts": [35]}, "its picture has"),
        ({"size": [7, 5], "counts": "o" * 50}, "damaged"),
        ([[0, 0, 1, 1]], "a polygon should be"),
        ([[0, 0, 900, 0, 1, 1]], "far outside"),
    ],
)
def test_a_bad_mask_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        Mask.read(given, Size(5, 7))


def test_coco_s_polygons_give_a_question_for_each_class_and_mask_scores():
    noise_image("a.png", (64, 48))
    square = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [10, 10, 20, 20],
        "segmentation": [[10, 10, 30, 10, 30, 30, 10, 30]],
    }
    wide = {"image_id": 1, "category_id": 2, "bbox": [0, 40, 40, 5], "segmentation": [[0, 40, 40, 40, 40, 45, 0, 45]]}
    content = {"images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}], "annotations": [square, wide]}
    Path("c.json").write_text(
        json.dumps(content | {"categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "rug"}]})
    )
    samples = load("segmentation", "c.json").samples
    assert [sample.question for sample in samples] == ["Find every cat.", "Find every rug."]
    predictions = [[Region(Box(10, 10, 20, 30), Point(15, 15))], [Region(Box(0, 40, 40, 45), Point(5, 42))]]
    scores = Segmentation().metrics(predictions, samples)(np.arange(2))
    assert (scores["gIoU"], scores["cIoU"]) == pytest.approx(((0.5 + 1) / 2, (200 + 200) / (400 + 200)))


def test_a_flood_gives_a_generated_shape_s_mask():
    example = Segmentation().generate(random.Random(0))
    assert (Segmentation("flood").segment(example.images[0], example.answer) == example.answer[0].mask.pixels()).all()


@pytest.mark.slow
def test_sam_2_gets_each_box_with_its_point():
    torch.manual_seed(0)
    backbone = {"blocks_per_stage": [1, 1, 1, 1], "global_attention_blocks": []}
    model = hf.Sam2Model(hf.Sam2Config(vision_config={"backbone_config": hf.Sam2HieraDetConfig(**backbone)})).eval()
    processor = hf.Sam2Processor(hf.Sam2ImageProcessor())
    model.save_pretrained("sam"), processor.save_pretrained("sam")
    example = Segmentation().generate(random.Random(0))
    (image,), ((box, point, _),) = example.images, example.answer
    inputs = processor(
        image, input_boxes=[[list(box)]], input_points=[[[list(point)]]], input_labels=[[[1]]], return_tensors="pt"
    )
    with torch.no_grad():
        expected = processor.post_process_masks(model(**inputs, multimask_output=False).pred_masks, [[512, 512]])[0]
    assert (Segmentation("sam").segment(image, example.answer * 2) == expected[0, 0].numpy()).mean() > 0.999
    with pytest.raises(mmrl.UserError, match="neither box nor flood"):
        Segmentation("./flod").survey([])


@pytest.mark.parametrize(
    ("item", "source", "message"),
    [
        ({"bbox": [300, 150, 900, 900]}, {}, "outside the image"),
        ({"segmentation": [[0, 0, 9, 0, 9, 9]]}, {"units": "percent"}, "must be in pixels"),
    ],
)
def test_a_label_in_other_coordinates_is_refused(item, source, message):
    write_lines("d.jsonl", [{"question": "Find", "answer": [item], "image": str(noise_image("a.png"))}])
    with pytest.raises(mmrl.UserError, match=message):
        load("segmentation", "d.jsonl", **source)
