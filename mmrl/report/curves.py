"""How runs went, step by step."""

from collections.abc import Iterator, Mapping, Sequence

from markupsafe import Markup

from mmrl.report.lines import Mark, line_chart, palette
from mmrl.report.page import aside, element, legend, notice
from mmrl.runs.metrics import main_scores, names, series
from mmrl.runs.stored_run import StoredRun
from mmrl.scoring.rollout_log import MetricsRow

IMITATING = {"loss": "Loss of imitation", "preference_accuracy": "Share of pairs in the right order"}
SAMPLING = {
    "reward": "Reward",
    "entropy": "Entropy per token",
    "tied_groups": "Share of groups that tie",
    "unparsed": "Share of answers that do not parse",
    "truncated": "Share of responses cut off",
    "reflection": "Share of responses that reflect",
    "kl": "KL from the reference",
    "teacher_divergence": "Divergence from the teacher",
    "turns": "Turns",
}
PHASES = {
    "seconds/rollout": "Sampling",
    "seconds/reward": "Scoring",
    "seconds/learn": "Learning",
    "seconds/eval": "Evaluating",
}


def curves(runs: Sequence[StoredRun], colours: Mapping[str, str] | None = None) -> Markup:
    """The charts of these runs' metrics. One that is 0 throughout gets no chart."""
    metrics, hues = {run.name: run.metrics() for run in runs}, colours or palette(run.name for run in runs)
    sampled, imitated = (
        {run.name: [row for row in run.metrics() if run.stages[row["stage"]].train.imitates == kind] for run in runs}
        for kind in (False, True)
    )
    held_out = dict.fromkeys(key for rows in metrics.values() for row in rows for key in main_scores(row))
    wanted = [(f"Held-out {key.split('/', 2)[2]}: {key.split('/')[1]}", key, metrics) for key in held_out]
    wanted += ((title, key, imitated) for key, title in IMITATING.items())
    wanted += ((title, key, sampled) for key, title in SAMPLING.items())
    charts = []
    for title, key, source in wanted:
        lines = {name: series(rows, key) for name, rows in source.items()}
        if any(value or key == "reward" or key in held_out for points in lines.values() for _, value in points):
            marks = _stage_marks([run for run in runs if lines[run.name]], hues)
            charts.append(line_chart(title, ("Step", key.split("/", 2)[-1]), lines, hues, marks=marks))
    if len(runs) == 1:
        charts += _parts(sampled[runs[0].name], metrics[runs[0].name], _stage_marks(runs, hues))
    if not charts:
        return aside("No step has finished yet.")
    key_of_runs = legend({run.name: hues[run.name] for run in runs}) if hues.keys() != {runs[0].name} else Markup()
    return key_of_runs + element("div", "charts", *charts)


def _stage_marks(runs: Sequence[StoredRun], colours: Mapping[str, str]) -> list[Mark]:
    """Each stage's start, with its method. Runs that are staged alike share theirs."""
    starts = {
        run.name: [(at, s.train.method) for at, s in zip(run.stage_starts, run.stages, strict=True)] for run in runs
    }
    first, *others = starts.values()
    if all(own == first for own in others):
        return [Mark(*start) for start in first if first[1:]]
    return [Mark(*start, colours[name]) for name, own in starts.items() for start in own[1:]]


def _parts(sampled: Sequence[MetricsRow], metrics: Sequence[MetricsRow], marks: Sequence[Mark]) -> Iterator[Markup]:
    families = (
        ("Reward terms, unweighted", "reward", sampled, "reward/", ""),
        ("Reward by dataset", "reward", sampled, "data/", "/reward"),
        ("Weights over time", "share", metrics, "share/", ""),
    )
    for title, label, rows, prefix, suffix in families:
        lines = {name: series(rows, prefix + name + suffix) for name in names(rows, prefix, suffix)}
        if len(lines) > 1 and any(lines.values()):
            yield line_chart(title, ("Step", label), lines, marks=marks)


def time_by_phase(metrics: Sequence[MetricsRow]) -> Markup:
    seconds = {title: sum(row.get(key, 0) for row in metrics) for key, title in PHASES.items()}
    colours = palette(
        f"{title}: {s:.0f} s" if s < 120 else f"{title}: {s / 60:.0f} min" for title, s in seconds.items()
    )
    bar = Markup('<i style="flex: {:.3f}; background: {}"></i>')
    widths = (1000 * spent / (sum(seconds.values()) or 1) for spent in seconds.values())
    return element("div", "phases", *map(bar.format, widths, colours.values())) + legend(colours)


def diagnoses(run: StoredRun, prefix: str = "") -> list[Markup]:
    return [
        notice(element("strong", "", prefix, f"Stage {stage}: " if run.stages[1:] else ""), str(found))
        for stage, found in run.diagnoses()
    ]
