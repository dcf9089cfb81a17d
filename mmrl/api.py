"""The command line's verbs, for Python. Each imports what it needs when called, so that importing mmrl is quick."""

import importlib
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from inspect import iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmrl.config.device import likely_device
from mmrl.config.given import holding
from mmrl.config.objects import plain_source, plain_task, plain_values
from mmrl.config.plan import ConfigSource, Plan, read_plan
from mmrl.config.schema import Config, MediaSettings, ModelSettings, Source, is_address
from mmrl.config.validation import validate
from mmrl.console import say, working
from mmrl.errors import UserError, brief, require_extra
from mmrl.evaluation.overrides import Draws, Overrides
from mmrl.files import distinct_names, require_writable
from mmrl.media.view import Coords, Dialect, View
from mmrl.ownership import Ledger
from mmrl.stats.target import DataSource, resolve_target, source_values

if TYPE_CHECKING:
    from mmrl.evaluation.filtering import Filtered
    from mmrl.evaluation.loaded import Model
    from mmrl.evaluation.probe_files import Probe
    from mmrl.mixture.result import SearchResult
    from mmrl.runs.comparison import Comparison
    from mmrl.stats.scores import Scores
    from mmrl.stats.surrogate import Fit
    from mmrl.training.result import TrainingResult

PathLike = str | os.PathLike[str]


@holding()
def train(
    config: ConfigSource | None = None,
    *overrides: str | Iterable[str],
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = (),
    accept_edits: bool = False,
    **keywords: Any,
) -> "TrainingResult":
    """Train, or resume. `config` is a file, a recipe's name or a mapping; an override reads "train.steps=10".

    The keywords are the config's sections, such as `model`, `train` and `output`, and one dataset's keys: `data`,
    `eval_data`, `task`, `rewards`, `style` and so on. Each callback gets every step's metrics. `accept_edits` resumes
    although the code of a reward, a task, a tool or a loss has changed.
    """
    if not isinstance(callbacks, list | tuple) or not all(
        callable(c) and not iscoroutinefunction(c) for c in callbacks
    ):
        raise UserError(
            f"callbacks: should be a list of functions, not async, that take a step's metrics; it is {brief(callbacks)}"
        )
    source, changes = {} if config is None else config, _flat(overrides)
    with suppress(UserError):  # the whole schema words it better, but needs torch, which takes seconds to import
        first = read_plan(source, changes, Config, keywords).stages[0]
        say(f"Training {first.model.name} on {likely_device(first.model.device)}. Output: {first.output}")
    with working("Starting"):
        plan = _plan(source, changes, keywords)
        from mmrl.training.launch import run_training

    return run_training(plan, accept_edits, callbacks)


@holding()
def dry_run(
    config: ConfigSource | None = None, *overrides: str | Iterable[str], accept_edits: bool = False, **keywords: Any
) -> str:
    """Validate what `train` would get, and describe one prompt of each dataset. Nothing is written."""
    keywords.pop("callbacks", None)
    plan = _plan(config, overrides, keywords)
    from mmrl.training.dry_run import describe_plan

    return describe_plan(plan, accept_edits)


@holding()
def evaluate(
    model: PathLike,
    *,
    benchmark: str | Sequence[str] | None = None,
    task: Any = None,
    data: DataSource | None = None,
    rewards: Any = None,
    baseline: PathLike | None = None,
    baseline_url: str | None = None,
    task_options: Mapping[str, Any] | None = None,
    group_by: Sequence[str] = (),
    samples: int = 1,
    temperature: float | None = None,
    blind: bool = False,
    out: PathLike = "evals",
    **settings: Any,
) -> "Scores | dict[str, Scores]":
    """Score a model's greedy answers, or `samples` sampled ones. `settings`, such as `max_pixels`, override its own.

    A list of benchmarks, of paths or of Datasets gives the scores by name.
    """
    from mmrl.evaluation.job import prepare_jobs
    from mmrl.evaluation.targets import names_several, resolve_targets
    from mmrl.evaluation.whereabouts import locate, refuse_idle_options

    targets = resolve_targets(task, data, benchmark, task_options, group_by, rewards)
    overrides, draws, folder = _overrides(settings), _draws(samples, temperature), Path(_name(out, "out"))
    if baseline_url and not baseline:
        raise UserError("--baseline-url goes with --baseline, which names the model there")
    _announce("Evaluating", _name(model, "model"), overrides, folder)
    ours = locate(_name(model, "model"), overrides)
    theirs = locate(_name(baseline, "baseline"), overrides, "baseline", baseline_url) if baseline else None
    refuse_idle_options(overrides, ours, theirs)
    jobs = prepare_jobs(ours, targets, overrides, draws, folder, blind)
    with working("Starting"):
        from mmrl.evaluation.runner import run_evaluation

    several = run_evaluation(jobs, theirs, folder)
    for name, scores in several.items():
        _warn(scores.warnings, f"{name}: " if targets[1:] else "")
    return several if targets[1:] or names_several(task, data, benchmark) else several[targets[0].name]


@holding()
def probe(
    model: PathLike,
    data: DataSource,
    out: PathLike,
    *,
    task: Any = None,
    rewards: Any = None,
    task_options: Mapping[str, Any] | None = None,
    samples: int = 8,
    temperature: float | None = None,
    attention: bool = False,
    **settings: Any,
) -> "Probe":
    """Write each record with its `pass_rate` to `out`; beside it, those worth training on and a page of suspects."""
    from mmrl.evaluation.job import prepare_jobs
    from mmrl.evaluation.probe_files import ProbeFiles
    from mmrl.evaluation.whereabouts import locate, refuse_idle_options

    target = resolve_target(task, data, task_options=task_options, rewards=rewards)
    overrides, draws = _overrides(settings), _draws(samples, temperature)
    if draws.samples < 2:
        raise UserError("samples: a pass rate needs at least 2 answers to each record")
    paths = ProbeFiles.beside(Path(_name(out, "out")), Path(str(target.source.path)))
    _announce("Probing with", _name(model, "model"), overrides, paths.records)
    refuse_idle_options(overrides, where := locate(_name(model, "model"), overrides))
    (job,) = prepare_jobs(where, [target], overrides, draws, paths.records.parent, purpose="train")
    with working("Starting"):
        from mmrl.evaluation.probing import run_probe

    _warn((found := run_probe(job, paths, attention)).warnings)
    return found


@holding()
def sample(
    model: PathLike,
    data: DataSource,
    out: PathLike,
    *,
    task: Any = None,
    task_options: Mapping[str, Any] | None = None,
    samples: int = 8,
    temperature: float | None = None,
    keep: int = 1,
    reasoner: PathLike | None = None,
    reasoner_url: str | None = None,
    **settings: Any,
) -> "Filtered":
    """Write each record with its `keep` shortest right responses to `out`; beside it, the rest, and pairs.

    With a `reasoner`, the model only describes the pictures, and the reasoner answers from its descriptions.
    """
    from mmrl.evaluation.asking import asking_on
    from mmrl.evaluation.job import prepare_jobs
    from mmrl.evaluation.probe_files import files_beside
    from mmrl.evaluation.whereabouts import locate, refuse_idle_options

    target = resolve_target(task, data, task_options=task_options)
    overrides, draws = _overrides(settings), _draws(samples, temperature)
    if not isinstance(keep, int) or keep < 1:
        raise UserError("keep: should be a whole number of at least 1")
    if reasoner_url and not reasoner:
        raise UserError("--reasoner-url goes with --reasoner, which names the model there")
    kept, *others = files_beside(
        Path(_name(out, "out")), Path(str(target.source.path)), "-unsolved.jsonl", "-pairs.jsonl"
    )
    _announce("Sampling from", _name(model, "model"), overrides, kept)
    ours = locate(_name(model, "model"), overrides)
    theirs = locate(_name(reasoner, "reasoner"), overrides, "reasoner", reasoner_url) if reasoner else None
    refuse_idle_options(overrides, ours, theirs)
    (job,) = prepare_jobs(ours, [target], overrides, draws, kept.parent, purpose="train")
    job.asking.refuse_interactive()
    reasoning = overrides.model_copy(update={"style": "think", "tools": ["none"]})
    with working("Starting"):
        from mmrl.evaluation.filtering import run_filtering

    found = run_filtering(job, asking_on(target, theirs, reasoning, draws) if theirs else None, keep, kept, *others)
    _warn(found.warnings)
    return found


@holding()
def load(
    model: PathLike, *, task: Any = None, task_options: Mapping[str, Any] | None = None, **settings: Any
) -> "Model":
    """A run, a checkpoint, an export, a hub id or an endpoint's address, to call as `model(image, question)`.

    It is asked as it was in training. `settings` are those of `evaluate`, such as `max_pixels` or `url`.
    """
    name, overrides = _name(model, "model"), _overrides(settings)
    task, options = plain_task(task, task_options, "task").values()
    from mmrl.evaluation.whereabouts import locate, refuse_idle_options

    refuse_idle_options(overrides, where := locate(name, overrides))
    from mmrl.evaluation.loaded import Model

    return Model(where, task, options, overrides)


@holding()
def predict(
    model: PathLike,
    data: DataSource,
    out: PathLike,
    *,
    task: Any = None,
    question: str | None = None,
    task_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Answer for an image or a video, a folder of them, or records. Writes the rows to `out` and returns them."""
    from mmrl.evaluation.asking import asking_for, own_task
    from mmrl.evaluation.unlabelled import unlabelled_dataset
    from mmrl.evaluation.whereabouts import locate, refuse_idle_options

    source = validate(Source, source_values(data), "data")
    task, options = plain_task(task, task_options, "task").values()
    if question is not None and not isinstance(question, str):
        raise UserError(f"question: should be text, not {brief(question)}")
    name, file, overrides = _name(model, "model"), Path(_name(out, "out")), _overrides(settings)
    _announce("Predicting with", name, overrides, file)
    require_writable(file.parent)
    Ledger.in_cache().require_replaceable(file, "predictions")
    refuse_idle_options(overrides, where := locate(name, overrides))
    asking = asking_for(where, task or own_task(where), options, overrides)
    asking.refuse_interactive()
    dataset = unlabelled_dataset(source, asking.rubric.task.timed)
    with working("Starting"):
        from mmrl.evaluation.prediction import run_prediction

    return run_prediction(asking, dataset, question, file)


@holding()
def score(
    predictions: PathLike | Sequence[Any],
    *,
    benchmark: str | None = None,
    task: Any = None,
    data: DataSource | None = None,
    rewards: Any = None,
    baseline: PathLike | Sequence[Any] | None = None,
    coords: Coords | None = None,
    model: PathLike | None = None,
    max_pixels: int | None = None,
    task_options: Mapping[str, Any] | None = None,
    group_by: Sequence[str] = (),
    reward_seconds: float | None = None,
) -> "Scores":
    """Score a file or a list of responses, with coordinates in `coords` (by default pixels) or in `model`'s dialect.

    `baseline` has other responses to the same questions, for the paired difference.
    """
    from mmrl.evaluation.offline import score_file
    from mmrl.evaluation.targets import resolve_targets

    target, *others = resolve_targets(None if benchmark else task, data, benchmark, task_options, group_by, rewards)
    if benchmark and task not in (None, target.task):
        raise UserError(f"benchmark {benchmark} is scored as task {target.task}, not {task}")
    if others:
        raise UserError("one file of predictions is scored on one benchmark or dataset")
    path, theirs = (
        _responses(predictions, "predictions"),
        None if baseline is None else _responses(baseline, "baseline"),
    )
    if model is None:
        if max_pixels:
            raise UserError("--max-pixels describes a model's resizing, so it goes with --model")
        dialect = Dialect(coords or "pixels")
        needs_size = dialect.coords != "pixels"
        scores = score_file(target, path, theirs, lambda s: View(dialect, s.size), needs_size, reward_seconds)
    else:
        from mmrl.models.manifest import manifest_of, require_model

        require_model(name := _name(model, "model"))
        limit = max_pixels or target.settings.max_pixels or manifest_of(name).media.max_pixels
        media = validate(MediaSettings, {"max_pixels": limit}, "options")
        from mmrl.models.loading import load_family

        family = load_family(ModelSettings(name=name, coords=coords), media, runs_here=False)
        scores = score_file(target, path, theirs, family.view_of, True, reward_seconds, family.chat.tokenizer)
    _warn(scores.warnings)
    return scores


def export(run: PathLike, out: PathLike, *, checkpoint: str | None = None, bfloat16: bool = False) -> Path:
    """Write a run's final model, or its checkpoint "best", "latest" or of a step, with LoRA merged in."""
    source, folder = Path(_name(run, "run")), Path(_name(out, "out"))
    say(f"Exporting {source} on cpu. Output: {folder}")
    with working("Starting"):
        from mmrl.runs.export import export_model

    export_model(source, folder, checkpoint, bfloat16)
    return folder


def merge(*runs: PathLike, out: PathLike, weights: Sequence[float] | None = None, bfloat16: bool = False) -> Path:
    """Write the weighted mean of some runs' models, as an export. By default they weigh alike."""
    paths, folder = [Path(_name(run, "runs")) for run in runs], Path(_name(out, "out"))
    if len(paths) < 2:
        raise UserError("give at least two runs to merge")
    shares = [1.0] * len(paths) if weights is None else list(weights) if isinstance(weights, Iterable) else []
    if len(shares) != len(paths) or not all(isinstance(s, int | float) and 0 < s < math.inf for s in shares):
        raise UserError(f"give a weight above 0 for each of the {len(paths)} runs, or none; not {brief(weights)}")
    if missing := [path for path in paths if not path.expanduser().is_dir()]:
        raise UserError(f"{missing[0]}: no such folder")
    say(f"Merging {len(paths)} models on cpu. Output: {folder}")
    with working("Starting"):
        from mmrl.runs.merge import merge_models

    merge_models(paths, shares, folder, bfloat16)
    return folder


def compare(
    *runs: PathLike, metric: str | None = None, by: Sequence[str] = (), out: PathLike | None = None
) -> "Comparison":
    """Set runs against each other, with their seeds grouped. `out` names a page for the table and its plot."""
    from mmrl.report.comparison import write_comparison
    from mmrl.runs.comparison import compare_runs
    from mmrl.runs.stored_run import StoredRun

    if not (paths := [Path(_name(run, "runs")) for run in runs]):
        raise UserError("give at least one run")
    comparison = compare_runs(list(map(StoredRun, paths, distinct_names(paths))), metric, by)
    if out:
        write_comparison(Path(out), comparison)
    return comparison


def demo(
    *sources: PathLike,
    host: str = "127.0.0.1",
    port: int | None = None,
    share: bool = False,
    tasks: Sequence[str] = (),
    **settings: Any,
) -> AbstractContextManager[str]:
    """Serves the demo of some runs and models within a `with` block, to which it gives the page's address."""
    require_extra("demo", "gradio", "the demo")
    serving = importlib.import_module("mmrl.demos.server").serving
    overrides, names = _overrides(settings), [_name(source, "sources") for source in sources]
    if overrides.url or any(map(is_address, names)):
        raise UserError("the demo loads its models itself, and takes no endpoint")
    served: AbstractContextManager[str] = serving(names, host, port, share, tasks, overrides)
    return served


def mix_search(config: ConfigSource, *overrides: str | Iterable[str]) -> "SearchResult":
    """Search the weights of the config's datasets, or resume doing so, and write a config with the best."""
    plan = _plan(config, overrides)
    from mmrl.mixture.methods import search_for

    return search_for(plan).run()


def mix_pilots(config: ConfigSource, *overrides: str | Iterable[str]) -> list[Path]:
    """Write the configs that a search needs trained next, and train none."""
    plan = _plan(config, overrides)
    from mmrl.mixture.methods import search_for

    return search_for(plan).write_pilots()


def mix_fit(table: PathLike, *, report: PathLike | None = None) -> "Fit":
    """The best blend, from a table with a column of weights for each dataset and a column `score`."""
    from mmrl.mixture.table import read_runs
    from mmrl.stats.surrogate import effects, fit_scores

    names, weights, scores = read_runs(Path(table))
    fit = fit_scores(names, weights, scores)
    if report:
        from mmrl.report.mixture import KIND, write_fit_report
        from mmrl.report.page import require_page_name

        require_page_name(Path(report), KIND, "--report")
        write_fit_report(Path(report), fit, list(scores), {"score": list(effects(weights, scores))}, [fit.message])
    return fit


def _warn(warnings: Iterable[str], subject: str = "") -> None:
    for warning in warnings:
        say(f"Warning: {subject}{warning}")


def _draws(samples: int, temperature: float | None) -> Draws:
    usual = 0.0 if samples == 1 else 1.0
    return validate(
        Draws, {"samples": samples, "temperature": usual if temperature is None else temperature}, "options"
    )


def _responses(value: Any, argument: str) -> Path:
    if not isinstance(value, str | os.PathLike | list | tuple):
        raise UserError(f"{argument}: should be a file or a list of responses, not a {type(value).__name__}")
    return Path(plain_source(value, argument))


def _announce(action: str, model: str, overrides: Overrides, out: Path) -> None:
    """Without an address, which has yet to be checked for a password."""
    if overrides.url or "://" in model:
        say(f"{action} {'the model' if '://' in model else model} at its endpoint. Output: {out}")
    else:
        say(f"{action} {model} on {likely_device(overrides.device)}. Output: {out}")


def _overrides(settings: Mapping[str, Any]) -> Overrides:
    return validate(Overrides, plain_values(settings), "options")


def _name(value: Any, argument: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"{argument}: should be a name or a path, not a {type(value).__name__}")
    return str(os.fspath(value))


def _plan(
    config: ConfigSource | None, overrides: Iterable[str | Iterable[str]], keywords: Mapping[str, Any] | None = None
) -> Plan:
    from mmrl.training.method import load_plan

    return load_plan({} if config is None else config, _flat(overrides), keywords)


def _flat(overrides: Iterable[str | Iterable[str]]) -> list[str]:
    return [
        one
        for override in overrides
        for one in (override if isinstance(override, Iterable) and not isinstance(override, str) else [override])
    ]
