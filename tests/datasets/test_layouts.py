"""Readers of public layouts: on published files where there are some, else on small copies of the layout."""

import base64
import json
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import datasets
import numpy as np
import pytest
from helpers import load, noise_image, read_lines, run_cli, write_lines
from PIL import Image
from pycocotools.coco import COCO

from mmrl import UserError
from mmrl.media.images import load_image
from mmrl.records.fields import jsonable


def label_counts(dataset):
    return Counter(item.label for sample in dataset.samples for item in sample.answer)


def test_coco(shared_data):
    dataset = load("detection", shared_data / "coco/annotations/instances_train2017.json")
    assert (len(dataset.samples), label_counts(dataset).total(), len(dataset.samples[0].label_set)) == (38, 369, 80)
    assert sum(item.crowd for sample in dataset.samples for item in sample.answer) == 4
    assert sum(not sample.answer for sample in dataset.samples) == 1
    assert label_counts(load("detection", shared_data / "coco", purpose="eval")).total() == 278
    assert len(load("detection", shared_data / "coco").samples) == 76


def test_detection_labels_serve_counting_and_grounding(shared_data):
    path = shared_data / "coco/annotations/instances_val2017.json"
    coco = COCO(path)
    found = {
        f"{image}/{category['name']}": coco.loadAnns(coco.getAnnIds(image, number))
        for image in coco.imgs
        for number, category in coco.cats.items()
    }
    countable = {id_: items for id_, items in found.items() if items and not any(item["iscrowd"] for item in items)}
    assert {sample.id: sample.answer for sample in load("counting", path).samples} == {
        id_: len(items) for id_, items in countable.items()
    }
    grounding = load("grounding", path).samples
    assert {sample.id for sample in grounding} == {id_ for id_, items in countable.items() if len(items) == 1}
    for sample in grounding:
        assert [*sample.answer[:2], sample.answer.width, sample.answer.height] == pytest.approx(
            countable[sample.id][0]["bbox"], abs=0.02
        )


def test_voc(shared_data):
    root = shared_data / "voc_bccd"
    dataset = load("detection", root)
    assert label_counts(dataset) == {"RBC": 1041, "Platelets": 103, "WBC": 82}
    assert dataset.flaws == {"box empty or outside the image, box skipped": 1}
    assert jsonable(dataset.samples[0].answer[0]) == {"bbox": [260, 177, 491, 376], "label": "WBC"}
    sizes = [
        len(load("detection", root, **choice).samples)
        for choice in ({"purpose": "train"}, {"purpose": "eval"}, {"split": "test"})
    ]
    assert sizes == [45, 18, 12] and len(load("detection", root / "ImageSets/Main/test.txt").samples) == 12


def test_an_image_has_the_class_of_its_boxes_or_of_those_that_it_is_named_after():
    def record(name, *labels):
        noise_image(name, seed=len(name))
        return {"image": name, "answer": [{"bbox": [0, 0, 9, 9], "label": label} for label in labels]}

    write_lines(
        "a.jsonl", [record("1.png", "dent", "Dent"), record("rolled-in_scale_12.png", "dent", "rolled-in_scale")]
    )
    assert [sample.answer.lower() for sample in load("classification", "a.jsonl").samples] == [
        "dent",
        "rolled-in_scale",
    ]
    write_lines("c.jsonl", [record("type1_2.png", "type1", "type2")])
    assert load("classification", "c.jsonl").samples[0].answer == "type1"
    write_lines("b.jsonl", [record("2.png", "dent", "rust")])
    with pytest.raises(UserError, match=r"b\.jsonl.*several classes \(dent, rust\)"):
        load("classification", "b.jsonl")


def test_a_broken_voc_file_is_named():
    write_lines("voc/Annotations/a.xml", ["<annotation>"])
    with pytest.raises(UserError, match=r"a\.xml.*not valid XML"):
        load("detection", "voc")


@pytest.mark.parametrize("layout", ["ultralytics", "roboflow", "beside"])
def test_yolo_gives_what_voc_gives(shared_data, layout):
    voc, names = load("detection", shared_data / "voc_bccd", split="test"), ["Platelets", "RBC", "WBC"]
    images, labels = {
        "ultralytics": ("images/val", "labels/val"),
        "roboflow": ("valid/images", "valid/labels"),
        "beside": (".", "."),
    }[layout]
    for folder in (images, labels):
        Path("yolo", folder).mkdir(parents=True, exist_ok=True)
    for sample in voc.samples:
        lines = []
        for item in ElementTree.parse(shared_data / f"voc_bccd/Annotations/{sample.id}.xml").iter("object"):
            x1, y1, x2, y2 = (float(corner.text) for corner in item.find("bndbox"))
            box = f"{(x1 + x2) / 1280} {(y1 + y2) / 960} {(x2 - x1) / 640} {(y2 - y1) / 480}"
            lines.append(f"{names.index(item.findtext('name'))} {box}\r\n")
        Path("yolo", labels, f"{sample.id}.txt").write_text("".join(lines))
        Path("yolo", images, f"{sample.id}.jpg").symlink_to(sample.image.path)
    if layout == "beside":
        Path("yolo/classes.txt").write_text("\n".join(names))
    else:
        Path("yolo/data.yaml").write_text(
            f"path: /elsewhere\nval: {'../' * (layout == 'roboflow')}{images}\nnames: {names}\n"
        )
    for ours, theirs in zip(
        load("detection", "yolo").samples, sorted(voc.samples, key=lambda sample: sample.id), strict=True
    ):
        assert [item.label for item in ours.answer] == [item.label for item in theirs.answer]
        assert np.allclose([item.box for item in ours.answer], [item.box for item in theirs.answer])


@pytest.mark.parametrize(
    ("line", "message"),
    [("0 320 240 50 50", "in fractions"), ("3 0.5 0.5 0.1 0.1", "class 3"), ("0 0,5 0,5 0,1 0,1", "decimal")],
)
def test_a_bad_yolo_line_is_named(line, message):
    noise_image("yolo/a.png")
    Path("yolo/classes.txt").write_text("cat\n")
    Path("yolo/a.txt").write_text(f"\n{line}\n")
    with pytest.raises(UserError, match=rf"a\.txt.*line 2.*{message}"):
        load("detection", "yolo")


def test_image_folders():
    for seed, name in enumerate(["train/cat/1.jpg", "train/猫 dog/1.PNG", "Test/cat/1.jpg", "train/cat/.hidden.jpg"]):
        noise_image(f"pets/{name}", seed=seed)
    dataset = load("classification", "pets", purpose="train")
    assert [(sample.answer, sample.label_set) for sample in dataset.samples] == [
        (name, ("cat", "猫 dog")) for name in ("cat", "猫 dog")
    ]
    assert [sample.id for sample in load("classification", "pets", purpose="eval").samples] == ["Test/cat/1.jpg"]


def test_a_jigsaw_s_answer_puts_its_picture_back_together():
    original = np.asarray(load_image(noise_image("pictures/a.png", (90, 60)))).astype(int)
    (sample,) = load("jigsaw", "pictures", options={"rows": 2, "columns": 3}).samples
    shuffled = np.asarray(load_image(sample.image.path))
    ours, theirs = (
        [patch for row in np.split(image, 2) for patch in np.split(row, 3, axis=1)] for image in (shuffled, original)
    )
    assert sample.answer != sorted(sample.answer)
    assert all(np.abs(patch - theirs[place - 1]).mean() < 5 for patch, place in zip(ours, sample.answer, strict=True))


def test_screenspot_in_its_three_layouts(shared_data):
    root = shared_data / "screenspot"
    original, converted = (
        load("gui", root / name, "sizes").samples
        for name in ("screenspot_desktop_v2.json", "vlm_r1_layout/screenspot_desktop.json")
    )
    assert len(original) == 334 and jsonable(original[0].answer) == {"action": "click", "bbox": [910, 78, 954, 112]}
    assert [sample.answer.place.clipped(other.size) for sample, other in zip(original, converted, strict=True)] == [
        s.answer.place for s in converted
    ]
    assert (
        Counter(s.extra["platform"] for s in load("gui", root / "v1_uground/re_gpt-4o.jsonl", "sizes").samples).total()
        == 836
    )


def test_screenspot_pro(shared_data):
    dataset = load("gui", shared_data / "screenspot_pro", "sizes")
    assert len(dataset.samples) + len(dataset.left_out) == 1257 and dataset.flaws.total() == 1


def test_android_control(shared_data):
    samples = load("gui", shared_data / "android_control/ac_test.json", "sizes").samples
    assert Counter(sample.answer.kind for sample in samples) == {
        "click": 562,
        "scroll": 132,
        "type": 82,
        "open_app": 65,
        "back": 43,
    }
    assert jsonable(samples[0].answer) == {"action": "open_app", "app": "PocketBook"}


def test_vlm_r1_records(shared_data):
    samples = load("qa", shared_data / "vlm_r1_jsonl/gui_multi-image.jsonl", "sizes").samples
    assert len(samples) == 30 and all(len(sample.images) == 2 for sample in samples)
    (sample,) = load("gui", shared_data / "gui_screens/gui_r1/GUI-R1-3K.json").samples
    assert sample.size == (1920, 1080) and sample.answer.place.x1 == 1207.68
    (sample,) = load("gui", shared_data / "gui_screens/btl_ui/examples/navigation_meta_format.json").samples
    assert sample.size == (720, 1280) and sample.answer.kind == "click"


def test_vlm_r1_training_records_with_markers_and_tagged_answers():
    answer = '<think>Left.</think><answer>```json\n[{"bbox_2d": [1, 2, 30, 40], "label": "cup 2"}]\n```</answer>'
    rows = [
        {
            "id": n,
            "image": images,
            "conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": answer}],
        }
        for n, (question, images) in enumerate(
            [("<image>\nFind it.", "a.png"), ("Find <image> in <image>.", ["a.png"] * 2)]
        )
    ]
    noise_image("a.png")
    samples = load("grounding", write_lines("d.jsonl", rows)).samples
    assert [(s.question, s.answer, s.extra["reasoning"]) for s in samples] == [
        (q, (1, 2, 30, 40), "Left.") for q in ("Find it.", "Find \ufffc in \ufffc.")
    ]
    with pytest.raises(UserError, match="row 1: has 2 <image> markers for 1 images"):
        load("grounding", write_lines("d.jsonl", [rows[1] | {"image": "a.png"}]))


def test_vlmevalkit(shared_data):
    root = shared_data / "vlmevalkit_tsv/custom_eval/multimodal"
    choices, open_ = (load("qa", root / kind / "example.tsv").samples for kind in ("mcq", "vqa"))
    assert (len(choices), choices[0].options, jsonable(choices[0].answer)) == (
        5,
        ("Dog", "Cat", "Tiger", "Elephant"),
        "A",
    )
    assert (len(open_), jsonable(open_[0].answer), Path(open_[0].image.path).name) == (5, "Dog", "dog.jpg")


def test_embedded_images_are_read_and_convert_writes_them_out():
    content = noise_image("a.png", (700, 700)).read_bytes()
    header = "index\tquestion\tA\tB\tC\tanswer\timage\n"
    Path("d.tsv").write_text(
        f"{header}5\tWhich?\tx\ty\t\tB\t{base64.b64encode(content).decode()}\n6\tAgain?\tx\ty\tz\tC\t5\n"
    )
    assert run_cli("data", "convert", "--task", "qa", "--data", "d.tsv", "--out", "out/d.jsonl").code == 0
    first, second = read_lines("out/d.jsonl")
    assert (first["options"], second["options"]) == (["x", "y"], ["x", "y", "z"])
    assert (
        first["image"] == second["image"]
        and Path("out", first["image"]).read_bytes() == content
        and ".." not in first["image"]
    )


def test_a_library_dataset_with_class_numbers():
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    sides = {
        name: {"img": [Image.open(noise_image("a.png", seed=n))], "label": [n]}
        for n, name in enumerate(("train", "test"))
    }
    datasets.DatasetDict(
        {name: datasets.Dataset.from_dict(rows, features) for name, rows in sides.items()}
    ).save_to_disk("saved")
    (sample,) = load("classification", "saved", purpose="eval", columns={"image": "img", "answer": "label"}).samples
    assert (sample.answer, sample.label_set, sample.size) == ("dog", ("cat", "dog"), (64, 48))


@pytest.mark.parametrize(
    ("task", "row", "answer"),
    [
        (
            "gui",
            {"instruction": "?", "gt_action": "click", "gt_bbox": [0.5, 0.25], "gt_input_text": "no input text"},
            {"action": "click", "point": [32, 12]},
        ),
        (
            "gui",
            {"instruction": "?", "gt_action": "scroll", "gt_bbox": [-100, -100], "gt_input_text": "UP"},
            {"action": "scroll", "direction": "UP"},
        ),
        (
            "gui",
            {
                "conversations": [{"from": "human", "value": "<image>?"}],
                "images": ["a.png"],
                "bbox": [1, 2, 3, 4, 64, 48],
            },
            {"action": "click", "bbox": [1, 2, 3, 4]},
        ),
        (
            "math",
            {"message": json.dumps([{"role": "user", "content": [{"type": "text", "text": "?"}]}]), "answer": "$7$"},
            "7",
        ),
        (
            "qa",
            {
                "problem": "?",
                "problem_type": "multiple choice",
                "options": ["A. x", "B. y"],
                "solution": "<answer>B</answer>",
            },
            "B",
        ),
        (
            "scene_graph",
            {"objects": '[{"id": "a.1", "bbox": [1, 2, 3, 4]}]', "relationships": "[]"},
            {"objects": [{"id": "a.1", "bbox": [1, 2, 3, 4]}], "relationships": []},
        ),
    ],
)
def test_the_papers_own_tables(task, row, answer):
    (sample,) = load(task, write_lines("d.jsonl", [row | {"image": str(noise_image("a.png"))}])).samples
    assert jsonable(sample.answer) == answer and sample.size == (64, 48)


def test_boxes_that_could_be_either_convention_need_the_format():
    write_lines("d.jsonl", [{"img_filename": str(noise_image("a.png")), "instruction": "?", "bbox": [10, 10, 20, 20]}])
    with pytest.raises(UserError, match="format screenspot or format ui-r1"):
        load("gui", "d.jsonl")
    assert [load("gui", "d.jsonl", format=name).samples[0].answer.place.x2 for name in ("screenspot", "ui-r1")] == [
        30,
        20,
    ]


@pytest.mark.parametrize(
    "row", [{"index": 0, "question": "?", "image_file": "a.png"}, {"problem": "?", "img": "a.png"}]
)
def test_a_table_that_resembles_a_layout_does_not_lose_its_images(row):
    with pytest.raises(UserError, match="has no 'image', but"):
        load("counting", write_lines("d.jsonl", [row | {"answer": 1}]))


def test_renamed_voc_files_keep_their_own_images_and_lists(shared_data):
    for folder in ("Annotations", "ImageSets/Main"):
        Path("voc", folder).mkdir(parents=True)
    for name, split in (("BloodImage_00000", "train_a"), ("renamed", "val_a")):
        shutil.copy(shared_data / "voc_bccd/Annotations/BloodImage_00000.xml", f"voc/Annotations/{name}.xml")
        noise_image(f"voc/JPEGImages/{name}.jpg", (640, 480))
        Path(f"voc/ImageSets/Main/{split}.txt").write_text(name)
    Path("voc/ImageSets/Main/RBC_val.txt").write_text("renamed  1")
    assert [Path(sample.image.path).name for sample in load("detection", "voc", purpose="eval").samples] == [
        "renamed.jpg"
    ]


def test_yolo_accounts_for_images_and_labels_without_a_partner():
    for name in "ab":
        noise_image(f"yolo/{name}.png")
    Path("yolo/classes.txt").write_text("cat")
    Path("yolo/a.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert load("detection", "yolo").flaws == {"image without a label file, read as empty": 1}
    Path("yolo/b.png.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match=r"b\.png\.txt.*no image has its name"):
        load("detection", "yolo")
