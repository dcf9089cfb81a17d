"""The commands that train, evaluate and export."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import mmrl
from mmrl.cli import data as data_commands
from mmrl.cli import mix as mix_commands
from mmrl.cli import options as o
from mmrl.cli import viewing
from mmrl.cli.printing import print_json, print_scores
from mmrl.console import SPEAKS, printable, say
from mmrl.errors import Interrupted
from mmrl.media.view import Coords

app = o.App(add_completion=False, pretty_exceptions_enable=False)
app.add_typer(data_commands.app, name="data")
app.add_typer(mix_commands.app, name="mix")


@app.command()
def train(
    config: o.ConfigName,
    overrides: o.ConfigOverrides = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Validate everything, show one prompt and stop.")] = False,
    accept_edits: Annotated[
        bool, Option("--accept-edits", help="Resume although a task's, a tool's or a loss's file has changed.")
    ] = False,
) -> None:
    """Train a model, or resume the run in the config's output folder."""
    try:
        if dry_run:
            text = mmrl.dry_run(config, overrides or (), accept_edits=accept_edits)
        else:
            text = mmrl.train(config, overrides or (), accept_edits=accept_edits).summary()
    except Interrupted as interruption:
        say(" ".join([str(interruption), *getattr(interruption, "__notes__", ())]))
        raise typer.Exit(128 + interruption.signal_number) from None
    if SPEAKS:
        print(printable(text))


@app.command("eval")
@o.with_options(o.reading, o.labels, o.asking)
def evaluate(
    model: o.Model,
    benchmark: o.Benchmarks = None,
    task: o.Tasks = None,
    data: o.Datasets = None,
    baseline: Annotated[str | None, Option(help="A second model, for the paired difference.")] = None,
    baseline_url: Annotated[str | None, Option(help="Its endpoint. The key is in MMRL_BASELINE_KEY.")] = None,
    samples: o.Samples = 1,
    temperature: o.Temperature = None,
    blind: Annotated[bool, Option("--blind", help="Also score with the pictures swapped between questions.")] = False,
    task_options: o.TaskOptions = None,
    group_by: o.GroupBy = None,
    rewards: o.Rewards = None,
    reward_seconds: o.RewardSeconds = None,
    out: Annotated[Path, Option(help="The folder for responses and scores.")] = Path("evals"),
    as_json: o.AsJson = False,
    **shared: Any,
) -> None:
    """Score a model on benchmarks or on your data. An interrupted evaluation resumes."""
    scores = mmrl.evaluate(
        model,
        benchmark=o.one_or_all(benchmark),
        task=o.one_or_all(task),
        data=o.source(o.one_or_all(data), shared),
        samples=samples,
        temperature=temperature,
        blind=blind,
        baseline=baseline,
        baseline_url=baseline_url,
        task_options=o.task_options(task_options),
        group_by=group_by or (),
        rewards=rewards,
        reward_seconds=reward_seconds,
        out=out,
        **o.model_settings(shared),
    )
    if SPEAKS:
        print_scores(scores, as_json)


@app.command()
@o.with_options(o.reading, o.asking)
def predict(
    model: o.Model,
    data: Annotated[str, Argument(metavar="PATH", help="An image or a video, a folder of them, or records.")],
    out: Annotated[Path, Option(help="The JSON Lines file to write.")],
    question: Annotated[str | None, Option(help="What to ask, if not what the model was trained on.")] = None,
    task: o.MaybeTask = None,
    task_options: o.TaskOptions = None,
    **shared: Any,
) -> None:
    """Answer for unlabelled images or videos, in pixels or seconds of the originals."""
    source, settings = o.source(data, shared), o.model_settings(shared)
    rows = mmrl.predict(
        model, source, out, task=task, question=question, task_options=o.task_options(task_options), **settings
    )
    unparsed = sum(row["prediction"] is None for row in rows)
    if SPEAKS:
        print(f"Wrote {len(rows)} predictions to {out}; {unparsed} responses held no parsable answer.")


@app.command()
@o.with_options(o.reading, o.labels)
def score(
    predictions: Annotated[Path, Option(help="JSON Lines of id and response, or a benchmark's submission file.")],
    task: o.MaybeTask = None,
    data: o.MaybeData = None,
    benchmark: o.Benchmark = None,
    baseline: Annotated[Path | None, Option(help="Other predictions, for the paired difference.")] = None,
    coords: Annotated[Coords | None, Option(help="The responses' coordinates.", show_default="pixels")] = None,
    model: Annotated[str | None, Option(help="Take this model's coordinates and resizing instead.")] = None,
    max_pixels: Annotated[int | None, Option(min=1, help="The limit under which --model saw the images.")] = None,
    task_options: o.TaskOptions = None,
    group_by: o.GroupBy = None,
    rewards: o.Rewards = None,
    reward_seconds: o.RewardSeconds = None,
    as_json: o.AsJson = False,
    **shared: Any,
) -> None:
    """Score responses that were made elsewhere."""
    scores = mmrl.score(
        predictions,
        benchmark=benchmark,
        task=task,
        data=o.source(data, shared),
        baseline=baseline,
        coords=coords,
        model=model,
        max_pixels=max_pixels,
        task_options=o.task_options(task_options),
        group_by=group_by or (),
        rewards=rewards,
        reward_seconds=reward_seconds,
    )
    print_scores(scores, as_json)


@app.command()
def export(
    run: Annotated[Path, Argument(help="A run's folder.")],
    out: Annotated[Path, Argument(help="A new folder.")],
    checkpoint: Annotated[str | None, Option(help="best, latest or a step, instead of the final model.")] = None,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Halve the size; answers may change.")] = False,
) -> None:
    """Write a run's model, with LoRA merged in, as a plain transformers folder."""
    print(f"Exported to {mmrl.export(run, out, checkpoint=checkpoint, bfloat16=bfloat16)}.")


@app.command()
def merge(
    runs: Annotated[list[Path], Argument(help="Runs, checkpoints or exports that began from one model.")],
    out: Annotated[Path, Option(help="A new folder.")],
    weight: Annotated[list[float] | None, Option(help="One for each run, in order. By default they are equal.")] = None,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Halve the size; answers may change.")] = False,
) -> None:
    """Write the weighted mean of several runs' models, as a plain transformers folder."""
    print(f"Merged into {mmrl.merge(*runs, out=out, weights=weight or None, bfloat16=bfloat16)}.")


app.command()(viewing.compare)
app.command()(viewing.demo)


@app.command()
def doctor() -> None:
    """Check this machine's fast paths against plain transformers, and time them. Nothing is downloaded."""
    from mmrl.doctor.report import check_up

    checkup = check_up()
    print(printable(checkup.text))
    raise typer.Exit(0 if checkup.passed else 1)


@app.command("list")
def list_names(as_json: o.AsJson = False) -> None:
    """List the tasks, recipes, methods, benchmarks and tools."""
    from mmrl.config.plan import recipe_files
    from mmrl.config.presets import PRESETS
    from mmrl.scoring.registry import task_names
    from mmrl.stats.target import card_files
    from mmrl.tools import TOOLS

    names = {
        "tasks": task_names(),
        "recipes": list(recipe_files()),
        "methods": list(PRESETS),
        "benchmarks": list(card_files()),
        "tools": list(TOOLS),
    }
    if as_json:
        return print_json(names)
    for kind, items in names.items():
        print(f"{kind}: {', '.join(items) or 'none'}")
