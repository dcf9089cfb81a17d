"""The method, length and learning rates of a run whose config leaves them out. docs/sft-or-rl.md has the evidence."""

import math
import re
from collections.abc import Sequence
from typing import Any

from mmrl.config.plan import Plan, chosen_settings, is_cold_start
from mmrl.config.schema import Config
from mmrl.console import say
from mmrl.errors import ScorerError
from mmrl.models.family import Family
from mmrl.rollout.answer_lengths import AnswerLengths
from mmrl.scoring.rubric import CORRECT
from mmrl.training.data import TaskData, epoch_samples

# The best rate falls with a model's width. This gives LoRA the usual 1e-4 to 2e-4 on models of 3B to 7B.
LORA_RATE_TIMES_WIDTH, FULL_RATE_TIMES_WIDTH = 0.5, 0.05
RL_RATE_SHARE = 0.2  # of imitation's
WARMUP_SHARE = 0.05
EPOCHS, FEWEST_STEPS, MOST_STEPS = 2, 100, 1000  # of imitation
RL_STEP_SHARE = 0.2  # of all steps
TRIAL_STEPS = 20  # a shorter run has no room for two stages
SAMPLES_TRIED = 16
ASKS_TO_REASON = re.compile(r"\b(think|reason|step.by.step|explain)", re.IGNORECASE)


def with_default_method(plan: Plan, data: Sequence[TaskData], family: Family, stored: Sequence[Config]) -> Plan:
    """A plan that leaves its method open, as imitation and then GRPO. `stored` are the stages of a run that has begun.

    GRPO alone drifts to one answer where a model cannot yet tell the pictures apart.
    """
    config = plan.stages[0]
    total = config.train.steps if config.train.has_length else None
    if is_cold_start(stored):
        imitation, reinforcement = map(chosen_settings, stored)
    elif (total or math.inf) < TRIAL_STEPS or config.rollout.tools or any(map(_is_for_rl, data)):
        return plan
    elif obstacle := _obstacle(config, data, family, stored):
        say(f"No method is named. This run uses GRPO without imitating the gold answers first, as {obstacle}.")
        return plan
    else:
        imitation, reinforcement = _two_stages(config, data, family, total)
    if total:
        imitation["steps"] = max(min(imitation["steps"], total - 1), 1)
        reinforcement["steps"] = max(total - imitation["steps"], 1)
    plan = plan.with_cold_start(imitation, reinforcement)
    first, second = (f"{stage.train.steps} steps at lr {stage.learning_rate:g}" for stage in plan.stages)
    say(
        f"No method is named, so this run imitates the gold answers ({first}), and then uses GRPO ({second}). "
        "For one of them alone, set train.method to sft or grpo."
    )
    return plan


def with_imitation_rates(plan: Plan, family: Family) -> Plan:
    """Imitation takes a far higher rate than the schema's, which a stored config keeps by its `lr: null`."""
    for index, config in enumerate(plan.stages):
        train = config.train
        if train.imitates and not train.objective.preference and "lr" not in train.model_fields_set:
            plan = plan.with_left_out(index, _imitation(config, family, train.steps))
    return plan


def _two_stages(
    config: Config, data: Sequence[TaskData], family: Family, total: int | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    steps = math.ceil(EPOCHS * epoch_samples(config, data) / config.train.prompts_per_step)
    steps = min(max(steps, FEWEST_STEPS), MOST_STEPS, round((1 - RL_STEP_SHARE) * total) if total else MOST_STEPS)
    imitation = _imitation(config, family, steps)
    reinforcement = {"steps": round(steps * RL_STEP_SHARE / (1 - RL_STEP_SHARE)), "schedule": "linear"}
    if (given := config.train.lr) is None:
        reinforcement["lr"] = _rounded(RL_RATE_SHARE * imitation["lr"])
    else:
        imitation["lr"] = max(given, min(imitation["lr"], _rounded(given / RL_RATE_SHARE)))
    return imitation, reinforcement


def _imitation(config: Config, family: Family, steps: int) -> dict[str, Any]:
    width = family.config.get_text_config().hidden_size
    rate = (LORA_RATE_TIMES_WIDTH if config.model.lora else FULL_RATE_TIMES_WIDTH) / width
    return {"steps": steps, "lr": _rounded(rate), "schedule": "linear", "warmup_steps": int(WARMUP_SHARE * steps)}


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")


def _is_for_rl(entry: TaskData) -> bool:
    """Whether its rewards are plainly about more than matching a gold answer."""
    return bool(entry.train.samples and (entry.rubric.task.interactive or entry.rubric.functions.names))


def _obstacle(config: Config, data: Sequence[TaskData], family: Family, stored: Sequence[Config]) -> str | None:
    if key := config.rl_setting:
        return f"it sets {key}"
    if flaw := next(filter(None, (_flaw(entry, config, family) for entry in data if entry.train.samples)), None):
        return flaw
    return "it has begun so. To start anew, set another output" if stored else None


def _flaw(entry: TaskData, config: Config, family: Family) -> str | None:
    """Why the dataset's gold answers are not whole responses of the kind that its prompts and rewards ask for."""
    rubric, samples = entry.rubric, entry.train.samples
    tried = samples[:: math.ceil(len(samples) / SAMPLES_TRIED)]
    views = list(map(family.view_of, tried))
    prompts = (f"{rubric.settings.system} {rubric.prompt(*pair)}" for pair in zip(tried, views, strict=True))
    if entry.thinks or rubric.task.invites_reasoning or _mostly([ASKS_TO_REASON.search(text) for text in prompts]):
        return f"the prompts of {entry.name} ask for reasoning, which bare answers would discourage"
    if any(sample.answer is None for sample in samples):
        return f"not every record of {entry.name} has one"
    if not (lengths := AnswerLengths(family, rubric, samples)).are_known:
        return f"the task of {entry.name} cannot write them all"
    if not config.rollout.fits_length and lengths.over(config.rollout.max_new_tokens):
        return f"some of {entry.name} are over rollout.max_new_tokens"
    try:
        grades = rubric.map(lambda s, view: rubric.grade(rubric.reference(s, view), s, view), tried, views)
    except ScorerError as error:
        return f"they cannot be scored as responses ({error})"
    if _mostly([(grade.terms["accuracy"] or 0) >= CORRECT for grade in grades]):
        return None
    return f"the task of {entry.name} does not reward them as responses"


def _mostly(values: Sequence[object]) -> bool:
    return 2 * sum(map(bool, values)) > len(values)
