"""The `mmrl data` commands."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mmrl
from mmrl.cli import options as o
from mmrl.cli.printing import print_findings, print_json, print_probe
from mmrl.console import SPEAKS
from mmrl.errors import raise_problems
from mmrl.files import require_empty

app = o.App(help="Generate, check, probe, sample and convert datasets.", no_args_is_help=True)


@app.command()
def make(
    task: Annotated[str, Argument(help=o.TASK_HELP)],
    n: Annotated[int, Option("--n", min=1, help="How many samples.")],
    out: Annotated[Path, Option(help="A new folder, for data.jsonl and its media.")],
    seed: Annotated[int, Option(help="The same seed gives the same samples.")] = 0,
    task_options: o.TaskOptions = None,
) -> None:
    """Generate labelled samples of a task."""
    from mmrl.datasets.generation import generate_dataset
    from mmrl.scoring.registry import load_task

    generator = load_task(task, o.task_options(task_options))
    require_empty(out)
    print(f"Wrote {n} samples to {generate_dataset(generator, n, out, seed)}.")


@app.command()
@o.with_options(o.reading, o.labels)
def check(
    task: o.Task,
    data: o.Data,
    eval_data: Annotated[str | None, Option("--eval", help="Eval data, to look for overlap with.")] = None,
    eval_split: Annotated[
        str | None, Option(help="The split of --eval, or of --data, to look for overlap with.")
    ] = None,
    sheet: Annotated[Path | None, Option(help="Where to write the contact sheet.", show_default="in the cache")] = None,
    decode: Annotated[bool, Option("--decode", help="Also decode each clip's frames, to find damage within.")] = False,
    task_options: o.TaskOptions = None,
    as_json: o.AsJson = False,
    **shared: Any,
) -> None:
    """Validate every row, image and video, report what looks wrong, and draw a contact sheet of the labels."""
    from mmrl.datasets.check import check_dataset
    from mmrl.scoring.registry import load_task
    from mmrl.stats.target import resolve_target

    target = resolve_target(task, o.source(data, shared), task_options=o.task_options(task_options))
    held_out = target.source.model_copy(update={"path": eval_data or data, "split": eval_split, "limit": None})
    other = held_out if eval_data or eval_split else None
    findings = check_dataset(target.source, load_task(task, target.task_options), other, sheet, decode)
    if as_json:
        print_json(dataclasses.asdict(findings))
    else:
        print_findings(findings)
    raise_problems(findings.problems)


@app.command()
@o.with_options(o.reading, o.labels)
def convert(
    task: o.Task,
    data: o.Data,
    out: Annotated[Path, Option(help="A new JSON Lines file.")],
    labels_only: Annotated[bool, Option("--labels-only", help="The images or videos need not be here.")] = False,
    task_options: o.TaskOptions = None,
    **shared: Any,
) -> None:
    """Write any readable dataset as mmrl's own records."""
    from mmrl.datasets.conversion import convert_dataset
    from mmrl.scoring.registry import load_task
    from mmrl.stats.target import resolve_target

    target = resolve_target(task, o.source(data, shared), task_options=o.task_options(task_options))
    dataset = convert_dataset(target.source, load_task(task, target.task_options), out, labels_only)
    for flaw, count in dataset.flaws.items():
        print(f"Flaw: {flaw}: {count}")
    print(f"Wrote {len(dataset.samples)} records to {out}.")


@app.command()
@o.with_options(o.reading, o.labels, o.asking)
def probe(
    model: o.Model,
    data: o.Data,
    out: Annotated[Path, Option(help="A JSON Lines file for the records. Two more files go beside it.")],
    task: o.MaybeTask = None,
    samples: o.Samples = 8,
    temperature: o.Temperature = None,
    attention: Annotated[bool, Option("--attention", help="Also filter by attention on the labelled box.")] = False,
    task_options: o.TaskOptions = None,
    rewards: o.Rewards = None,
    reward_seconds: o.RewardSeconds = None,
    as_json: o.AsJson = False,
    **shared: Any,
) -> None:
    """Find each record's pass rate under a model, the groups that will tie, and the labels that look wrong."""
    found = mmrl.probe(
        model,
        o.source(data, shared),
        out,
        task=task,
        rewards=rewards,
        task_options=o.task_options(task_options),
        samples=samples,
        temperature=temperature,
        attention=attention,
        reward_seconds=reward_seconds,
        **o.model_settings(shared),
    )
    if SPEAKS:
        print_probe(found, as_json)


@app.command()
@o.with_options(o.reading, o.labels, o.asking)
def sample(
    model: o.Model,
    task: o.Task,
    data: o.Data,
    out: Annotated[Path, Option(help="A JSON Lines file for the solved records. The others go beside it.")],
    samples: o.Samples = 8,
    temperature: o.Temperature = None,
    keep: Annotated[int, Option(min=1, help="How many of a record's right responses; the shortest.")] = 1,
    reasoner: Annotated[str | None, Option(help="A second model, which answers from the first's descriptions.")] = None,
    reasoner_url: Annotated[str | None, Option(help="Its endpoint. The key is in MMRL_REASONER_KEY.")] = None,
    task_options: o.TaskOptions = None,
    as_json: o.AsJson = False,
    **shared: Any,
) -> None:
    """Sample a model's responses, and write the right ones' reasoning and tool calls as records to imitate."""
    found = mmrl.sample(
        model,
        o.source(data, shared),
        out,
        task=task,
        task_options=o.task_options(task_options),
        samples=samples,
        temperature=temperature,
        keep=keep,
        reasoner=reasoner,
        reasoner_url=reasoner_url,
        **o.model_settings(shared),
    )
    if SPEAKS and as_json:
        print_json(dataclasses.asdict(found))
    elif SPEAKS:
        print(f"Solved {found.solved} of {found.count}, and wrote {found.written} records to {found.out}.")
        print(f"The other {found.count - found.solved} are in {found.unsolved}, and pairs for DPO in {found.pairs}.")
