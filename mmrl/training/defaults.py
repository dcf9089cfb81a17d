"""The method, length and learning rates of a run whose config leaves them out. docs/sft-or-rl.md has the evidence."""

import math
import re
from collections.abc import Sequence
from typing import Any

from mmrl.config.plan import Plan, chosen_settings, is_cold_start
from mmrl.config.schema import Config
from mmrl.console import say
from mmrl.errors import ScorerError, UserError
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
GOLD_ANSWERS_TRIED = 16
ASKS_TO_REASON = re.compile(r"\b(think|reason|step.by.step|explain)", re.IGNORECASE)


def with_cold_start(plan: Plan, data: Sequence[TaskData], family: Family, stored: Sequence[Config]) -> Plan:
    """A plan that leaves its method open, as imitation and then GRPO. `stored` are the stages of a run that has begun.

    GRPO alone drifts to one answer where a model cannot yet tell the pictures apart.
    """
    config = plan.stages[0]
    train, total = config.train, config.train.steps if config.train.has_length else None
    if stored:
        if not is_cold_start(stored):
            return plan
        imitation, reinforcement = map(chosen_settings, stored)
    else:
        if (total or math.inf) < TRIAL_STEPS or not all(_can_be_imitated(entry, config, family) for entry in data):
            return plan
        steps = math.ceil(EPOCHS * epoch_samples(config, data) / train.prompts_per_step)
        steps = min(max(steps, FEWEST_STEPS), MOST_STEPS, _room_for_imitation(total))
        imitation = _imitation(config, family, steps)
        reinforcement = {"steps": round(steps * RL_STEP_SHARE / (1 - RL_STEP_SHARE)), "schedule": "linear"}
        if train.lr is None:
            reinforcement["lr"] = _rounded(RL_RATE_SHARE * imitation["lr"])
        else:
            imitation["lr"] = max(train.lr, min(imitation["lr"], _rounded(train.lr / RL_RATE_SHARE)))
    if total:
        imitation["steps"] = min(imitation["steps"], _room_for_imitation(total))
        reinforcement["steps"] = max(total - imitation["steps"], 1)
    plan = plan.with_cold_start(imitation, reinforcement)
    first, second = (f"{stage.train.steps} steps at lr {stage.learning_rate:g}" for stage in plan.stages)
    say(
        f"No method is named, so this run imitates the gold answers ({first}), and then uses GRPO ({second}). "
        "For one of them alone, set train.method to sft or grpo."
    )
    return plan


def with_imitation_rates(plan: Plan, family: Family, stages_begun: int) -> Plan:
    """Imitation takes a far higher rate than RL, whose default is the one in the schema."""
    for index, config in enumerate(plan.stages):
        if index >= stages_begun and config.train.imitates and config.train.lr is None:
            plan = plan.with_left_out(index, _imitation(config, family, config.train.steps))
    return plan


def _imitation(config: Config, family: Family, steps: int) -> dict[str, Any]:
    width = family.config.get_text_config().hidden_size
    rate = (LORA_RATE_TIMES_WIDTH if config.model.lora else FULL_RATE_TIMES_WIDTH) / width
    return {"steps": steps, "lr": _rounded(rate), "schedule": "linear", "warmup_steps": int(WARMUP_SHARE * steps)}


def _room_for_imitation(total: int | None) -> int:
    return MOST_STEPS if total is None else max(round((1 - RL_STEP_SHARE) * total), 1)


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")


def _can_be_imitated(entry: TaskData, config: Config, family: Family) -> bool:
    """Whether the gold answers are whole responses of the kind that the rewards ask for."""
    rubric, samples = entry.rubric, entry.train.samples
    if not samples:
        return True
    if entry.thinks or rubric.task.invites_reasoning or rubric.task.interactive or rubric.functions.names:
        return False
    if any(sample.answer is None for sample in samples):
        return False
    tried = samples[:: math.ceil(len(samples) / GOLD_ANSWERS_TRIED)]
    views = list(map(family.view_of, tried))
    prompts = (f"{rubric.settings.system} {rubric.prompt(*pair)}" for pair in zip(tried, views, strict=True))
    if all(map(ASKS_TO_REASON.search, prompts)):  # bare answers would teach the model not to
        return False
    try:
        grades = rubric.map(lambda s, view: rubric.grade(rubric.reference(s, view), s, view), tried, views)
    except (ScorerError, UserError):  # a task needs gold responses only for imitation
        return False
    fits = config.rollout.fits_length or not AnswerLengths(family, rubric, samples).over(config.rollout.max_new_tokens)
    return fits and 2 * sum((grade.terms["accuracy"] or 0) >= CORRECT for grade in grades) > len(grades)
