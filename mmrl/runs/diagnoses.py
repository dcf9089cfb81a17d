"""What is going wrong in a stage, read from its metrics, and the setting to change. docs/runs.md lists the rules."""

from collections.abc import Iterator, Sequence
from statistics import fmean, variance
from typing import NamedTuple

from mmrl.config.schema import Config
from mmrl.runs.metrics import main_scores
from mmrl.scoring.rollout_log import MetricsRow
from mmrl.stats.answers import no_better_sentence, one_answer_sentence

LEAST_STEPS, WINDOW = 5, 20
TIED, TRUNCATED, UNPARSED = 0.9, 0.25, 0.3
LEARNING_WELL = 0.8  # from this accuracy, ties, certainty and long responses come with success
TIED_WHEN_WELL, HOPELESS, CEILING = 0.98, 0.1, 0.9
REWARD_RISE, HELD_OUT_RISE = 0.1, 0.01
ENTROPY_LEFT, LOW_ENTROPY = 0.1, 0.05


class Diagnosis(NamedTuple):
    name: str
    finding: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


def diagnose(metrics: Sequence[MetricsRow], stages: Sequence[Config], stage: int) -> list[Diagnosis]:
    """The stage's faults, as things stand after the stage's last row in `metrics`."""
    config, steps = stages[stage], [row for row in metrics if row["stage"] == stage and row["step"]]
    if not steps:
        return []
    is_over = len(steps) == config.train.steps
    has_cold_start = any(earlier.train.method == "sft" for earlier in stages[:stage])
    imitate = "lengthen the stage of sft" if has_cold_start else "begin with a stage of train.method: sft"
    if config.train.imitates:
        imitate = "lengthen this stage" if stages[1:] else "raise train.steps"
    constant = list(_constant_answers(steps, is_over, imitate))
    if config.train.imitates or len(steps) < LEAST_STEPS:
        return constant
    recent = steps[-WINDOW:]
    # The stage before may have scored other samples under the same name.
    start = steps[0]["step"] - (stage == 0 or stages[stage - 1].eval_sets == config.eval_sets)
    evaluations = [row for row in metrics if start <= row["step"] <= steps[-1]["step"] and main_scores(row)]
    return [
        *constant,
        *(() if config.train.objective.distill else _zero_variance_groups(recent, config, imitate)),
        *_unread_answers(recent, config, imitate),
        *(_reward_without_gain(steps, evaluations) if len(evaluations) > 1 else ()),
        *(_entropy_collapse(steps) if len(steps) >= WINDOW and config.train.needs_rewards else ()),
    ]


def _constant_answers(steps: Sequence[MetricsRow], is_over: bool, imitate: str) -> Iterator[Diagnosis]:
    """Eval sets whose latest answers ignore the input. Early in a stage, a low score alone is no fault yet."""
    latest = next((row for row in reversed(steps) if main_scores(row)), {})
    for key, score in main_scores(latest).items():
        name, findings = key.split("/")[1], []
        constant = latest.get(f"constant/{name}")
        if fraction := latest.get(f"one_answer/{name}"):
            findings.append(one_answer_sentence(fraction))
        if constant is not None and score <= constant and (is_over or fraction):
            findings.append(no_better_sentence(score, constant))
        if findings:
            remedy = f"It has not learned to use its input: balance the labels, set model.train_vision, or {imitate}."
            if latest.get("unparsed", 0) > 0.5:
                remedy = "Most of its responses hold no answer that can be read: look at them in the report."
            yield Diagnosis(f"constant/{name}", f"On held-out {name}: {' '.join(findings)}", remedy)


def _zero_variance_groups(recent: Sequence[MetricsRow], config: Config, imitate: str) -> Iterator[Diagnosis]:
    tied, accuracy = _mean(recent, "tied_groups"), _mean(recent, "reward/accuracy")
    if tied < (TIED_WHEN_WELL if accuracy >= LEARNING_WELL else TIED):
        return
    if 2 * sum(row.get("reward") is None for row in recent) > len(recent):
        remedy = "Most rewards are missing: see why the task, its environment or the judge gives none."
    elif accuracy >= LEARNING_WELL:
        remedy = "Most answers are right: stop sooner with train.steps, add harder samples, or set mixture.skip_tied."
    elif accuracy <= HOPELESS:
        remedy = f"Most answers are wrong: {imitate}, or raise rollout.group_size."
    else:
        remedy = (
            f"If its rollouts show one answer to everything, {imitate}. "
            f"Else raise rollout.temperature from {config.rollout.temperature:g}."
        )
    finding = f"Nearly all groups tie: in {tied:.0%} every response got the same reward, which teaches nothing."
    yield Diagnosis("tied", finding, remedy)


def _unread_answers(recent: Sequence[MetricsRow], config: Config, imitate: str) -> Iterator[Diagnosis]:
    """Truncated or unparsed answers, for each dataset, as the others would hide one's fault."""
    rollout, names = config.rollout, config.dataset_names
    sources = {f" to {name}": f"data/{name}/" for name in names if any(f"data/{name}/unparsed" in r for r in recent)}
    for whose, prefix in (sources or {"": ""}).items():
        truncated, unparsed = _mean(recent, f"{prefix}truncated"), _mean(recent, f"{prefix}unparsed")
        # A model that rambles on after its answer loses nothing, and mostly stops doing so within a few steps.
        lasts = len(recent) == WINDOW and _mean(recent[-LEAST_STEPS:], f"{prefix}truncated") >= TRUNCATED
        does_harm = unparsed >= truncated / 2 or (lasts and _mean(recent, "reward/accuracy") < LEARNING_WELL)
        if truncated >= TRUNCATED and does_harm and rollout.min_new_tokens < rollout.max_new_tokens:
            limit = rollout.max_new_tokens
            thinks = any(data.style == "think" for data in config.data)
            finding = f"Responses{whose} are cut off: {truncated:.0%} reached the limit of {limit} tokens."
            remedy = "Raise rollout.max_new_tokens" + (", or set style: direct under data." if thinks else ".")
            yield Diagnosis(f"{prefix}truncated", finding, remedy)
        elif unparsed >= UNPARSED:
            finding = f"Answers{whose} do not parse: {unparsed:.0%} of the responses hold none that the task can read."
            remedy = f"{imitate.capitalize()}, or state the answer's form in template under data."
            yield Diagnosis(f"{prefix}unparsed", finding, remedy)


def _reward_without_gain(steps: Sequence[MetricsRow], evaluations: Sequence[MetricsRow]) -> Iterator[Diagnosis]:
    latest = main_scores(evaluations[-1])
    earliest = next(row for row in evaluations if latest.keys() <= main_scores(row).keys())
    between = [
        row for row in steps if earliest["step"] < row["step"] <= evaluations[-1]["step"] and row["reward"] is not None
    ]
    if (count := min(WINDOW, len(between) // 2)) < LEAST_STEPS:
        return
    first, last = between[:count], between[-count:]
    before, after = fmean(earliest[key] for key in latest), fmean(latest.values())
    rises = {key: _mean(last, key) - _mean(first, key) for key in last[-1] if key.startswith("reward")}
    noise = (sum(variance(row["reward"] for row in part) for part in (first, last)) / count) ** 0.5
    if rises.pop("reward") < max(REWARD_RISE, 3 * noise) or after - before > HELD_OUT_RISE or after >= CEILING:
        return
    finding = (
        f"The reward rose from {_mean(first, 'reward'):.2f} to {_mean(last, 'reward'):.2f}, but the held-out score "
        f"did not: {before:.3f} at step {earliest['step']}, and {after:.3f} at step {evaluations[-1]['step']}."
    )
    term = max(rises, key=rises.__getitem__).removeprefix("reward/")
    remedy = (
        "The model fits its training samples or games their reward: read its rollouts, add samples, or set train.kl."
        if term == "accuracy"
        else f"The rise is mostly in the term {term}. Lower its weight: a task's terms have theirs in data.N.rewards."
    )
    yield Diagnosis("no_gain", finding, remedy)


def _entropy_collapse(steps: Sequence[MetricsRow]) -> Iterator[Diagnosis]:
    before, after = _mean(steps[:LEAST_STEPS], "entropy"), _mean(steps[-2 * LEAST_STEPS :], "entropy")
    accuracy = max(_mean(steps[-count:], "reward/accuracy") for count in (2 * LEAST_STEPS, WINDOW))
    if after < min(ENTROPY_LEFT * before, LOW_ENTROPY) and accuracy < LEARNING_WELL:
        finding = (
            f"Entropy has collapsed, from {before:.2f} to {after:.3f} a token: the model has stopped trying other "
            f"answers, at an accuracy of {accuracy:.2f}."
        )
        yield Diagnosis("entropy", finding, "Lower train.lr, or set train.entropy_bonus or train.kl.")


def _mean(rows: Sequence[MetricsRow], key: str) -> float:
    return fmean([row[key] for row in rows if row.get(key) is not None] or [0])
