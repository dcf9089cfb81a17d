import re
import shlex

import pytest
from helpers import ROOT

import mmrl
from mmrl.config.plan import recipe_files
from mmrl.objectives.objective import build_objective
from mmrl.scoring.registry import task_names
from mmrl.scoring.rubric import Rubric
from mmrl.stats.target import load_card
from mmrl.tools import load_tools
from mmrl.training.method import load_plan

THEN = re.compile(r"# Then: mmrl eval (\S+) (.*)")
ON_REAL_DATA = ("plates-cpu", "receipts-cpu", "steel-cpu")
CPU_RECIPES = [name for name in recipe_files() if name.endswith("-cpu") and name not in ON_REAL_DATA] + ["quickstart"]


@pytest.mark.parametrize("name", recipe_files())
def test_a_recipe_validates(name):
    for stage in load_plan(name).stages:
        assert (settings := build_objective(stage).settings).aggregation or settings.preference
        assert len(load_tools(stage.rollout)) == len(stage.rollout.tools)
        for dataset in stage.data:
            assert Rubric(dataset).weights["accuracy"] > 0 or name == "vlm-rl"


def test_the_commands_in_headers_are_documented_and_name_a_card():
    documented = (ROOT / "docs/recipes.md").read_text()
    commands = [(name, *found) for name, file in recipe_files().items() for found in THEN.findall(file.read_text())]
    assert len(commands) == 20
    for name, run, options in commands:
        assert run == load_plan(name).stages[0].output and f"`{options}`" in documented
        assert load_card(shlex.split(options)[1]).task


def test_every_task_has_a_cpu_recipe():
    assert {load_plan(name).stages[0].data[0].task for name in CPU_RECIPES} == set(task_names())


@pytest.mark.parametrize("name", CPU_RECIPES)
def test_a_cpu_recipe_runs_two_steps_of_each_stage(name, request):
    if name == "web-cpu":
        request.getfixturevalue("chromium")
    stages = load_plan(name).stages
    steps = [f"stages.{index}.train.steps=2" for index in range(len(stages))] if stages[1:] else ["train.steps=2"]
    model = [] if stages[0].model.name.startswith("tiny-") else ["model.name=tiny-smolvlm", "media.max_pixels=16384"]
    own_data = {"": stages[-1]} | {f"stages.{i}.": own for i, own in enumerate(stages) if own.data != stages[-1].data}
    sizes = [
        f"{prefix}data.{index}.{side}.generate={size}"
        for prefix, stage in own_data.items()
        for index, dataset in enumerate(stage.data)
        for side, size in (("train", 16), ("eval", 2))
        if getattr(dataset, side)
    ]
    result = mmrl.train(name, *steps, *model, *sizes)
    assert [row["step"] for row in result.metrics] == list(range(2 * len(stages) + 1))
    assert result.before.keys() == result.after.keys() != set()


@pytest.mark.parametrize(
    ("name", "train", "held_out", "counts"),
    [
        ("plates-cpu", "us_plates/train.csv", "us_plates/val.csv", "298 train, 203 eval"),
        ("receipts-cpu", "sroie/train.jsonl", "sroie/val.jsonl", "157 train, 78 eval"),
        ("steel-cpu", "neu_det", "neu_det", "351 train, 233 eval"),
    ],
)
def test_a_recipe_for_real_data_reads_it(name, train, held_out, counts, shared_data):
    sources = f"data.0.train={shared_data / train}", f"data.0.eval={shared_data / held_out}"
    described = mmrl.dry_run(name, *sources, "model.name=tiny-smolvlm", "rollout.max_new_tokens=400")
    assert counts in described and "steps of sft" in described and "steps of grpo" in described
    assert "Its reward: 1.000" in described
