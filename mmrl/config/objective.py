"""The parts that methods are composed of, and which of them go together. docs/methods.md describes them."""

from collections.abc import Collection, Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from mmrl.config.section import Amount, Count, Section, Share
from mmrl.errors import suggestion

Aggregation = Literal["sequence", "token", "constant"]
Ratio = Literal["token", "sequence", "product"]
BatchScale = Literal["none", "rewards", "tokens", "untied"]
ADVANTAGES = ("standardised", "centred", "leave_one_out")
LOSSES = ("clipped", "unclipped", "log_clipped", "weighted")

# A key that only tunes a part, and the key that switches that part on.
DEPENDENT_KEYS = {
    "temporal_ratio": "temporal_bonus",
    "length_range": "length_bonus",
    "step_discount": "step_advantage",
    "min_return_deviation": "step_advantage",
    "drift_cap": "drift",
    "kl_by_difficulty": "kl",
    "reference_shaping": "reference_in_group",
    "buffer_size": "buffer_share",
    "reorder_rewards": "reorder_bonus",
    "imitation_weight": "imitation",
    "imitation_warmup": "imitation",
    "imitation_decay": "imitation",
    "imitation_end": "imitation_decay",
}
LOSSES_OF_KEY = {
    "clip_low": ("clipped", "log_clipped"),
    "clip_high": ("clipped", "log_clipped"),
    "dual_clip": ("clipped", "unclipped", "log_clipped"),
    "weight_cap": ("weighted",),
}
JUDGED_KEYS = ("consistency", "reasoning_bonus", "judge_bonus")


def _built_in_or_own(names: Collection[str]) -> AfterValidator:
    def check(name: str | None) -> str | None:
        if name is not None and name not in names and ".py:" not in name:
            raise ValueError(f"unknown name '{name}'. {suggestion(name, names)} Your own is given as file.py:function.")
        return name

    return AfterValidator(check)


def _above_one_or_off(value: float) -> float:
    if value and value <= 1:
        raise ValueError("should be above 1, or 0 for none")
    return value


AboveOne = Annotated[float, AfterValidator(_above_one_or_off)]


class ObjectiveSettings(Section):
    """What a method presets. None leaves the choice to it; 0, false or none switches a part off."""

    # Groups
    reference_in_group: bool | None = None
    replay_successes: Count | None = None
    easy_group_size: Count | None = None
    accuracy_range: tuple[Share, Share] | None = None
    resample: Annotated[int, Field(ge=0, le=100)] | None = None
    buffer_share: Share | None = None
    buffer_size: Annotated[int, Field(gt=0, le=100_000)] | None = None
    # Rewards
    temporal_bonus: Amount | None = None
    temporal_ratio: Amount | None = None
    length_bonus: Amount | None = None
    length_range: tuple[Count, Count] | None = None
    overlong_share: Share | None = None
    shaping: Literal["none", "soft", "exploration", "consistency"] | None = None
    reorder_bonus: Amount | None = None
    reorder_rewards: tuple[float, float, float, float] | None = None
    consistency: Amount | None = None
    reasoning_bonus: Amount | None = None
    judge_bonus: Amount | None = None
    # Advantages
    advantage: Annotated[str | None, _built_in_or_own(ADVANTAGES)] = None
    difficulty_weight: bool | None = None
    verbosity_base: AboveOne | None = None
    batch_scale: BatchScale | None = None
    advantage_limit: Amount | None = None
    step_advantage: Amount | None = None
    step_discount: Share | None = None
    min_return_deviation: Amount | None = None
    # The loss
    loss: Annotated[str | None, _built_in_or_own(LOSSES)] = None
    ratio: Ratio | None = None
    max_ratio: AboveOne | None = None
    clip_low: Share | None = None
    clip_high: Amount | None = None
    dual_clip: AboveOne | None = None
    weight_cap: Annotated[float, Field(ge=1)] | None = None
    reference_shaping: Amount | None = None
    importance: Literal["none", "truncated", "masked"] | None = None
    importance_cap: Annotated[float, Field(ge=1)] | None = None
    top_entropy: Annotated[float, Field(ge=0, lt=1)] | None = None
    mask: list[Literal["over_turn", "void"]] | None = None
    aggregation: Aggregation | None = None
    # Further terms
    kl: Amount | None = None
    kl_by_difficulty: bool | None = None
    drift: Amount | None = None
    drift_cap: Annotated[float, Field(gt=0)] | None = None
    entropy_bonus: Amount | None = None
    imitation: Share | None = None
    imitation_weight: Literal["even", "uncertainty"] | None = None
    imitation_warmup: Count | None = None
    imitation_decay: Count | None = None
    imitation_end: Share | None = None

    @property
    def trains_on_reference(self) -> bool:
        return bool(self.reference_in_group or self.imitation)

    @property
    def judged(self) -> list[str]:
        """The parts in use that ask a judge."""
        return [key for key in JUDGED_KEYS if getattr(self, key)]


def conflicts(given: ObjectiveSettings, resolved: ObjectiveSettings) -> Iterator[str]:
    """`resolved` is the preset under the keys that were `given`. A preset's own key may go idle; a given one not."""
    for key, switch in DEPENDENT_KEYS.items():
        if (value := getattr(given, key)) is not None and value is not False and not getattr(resolved, switch):
            yield f"{key} has no effect without {switch}"
    for key, losses in LOSSES_OF_KEY.items():
        if getattr(given, key) is not None and resolved.loss not in losses:
            yield f"{key} goes with loss: {' or '.join(losses)}, not {resolved.loss}"
    if resolved.advantage == "standardised" and resolved.batch_scale == "rewards":
        yield "batch_scale: rewards would divide by a deviation twice. Set advantage: centred."
    if resolved.ratio == "product" and resolved.aggregation != "sequence":
        yield "ratio: product gives one loss for each episode, so it goes with aggregation: sequence"
    if resolved.ratio == "product" and resolved.loss == "weighted":
        yield "loss: weighted takes no gradient through the ratio, which is where ratio: product joins the tokens"
    if resolved.reference_in_group and resolved.imitation:
        yield "reference_in_group and imitation would each train on the reference answer. Choose one."
    if resolved.accuracy_range and resolved.accuracy_range[0] >= resolved.accuracy_range[1]:
        yield "accuracy_range should be [lowest, highest]"
    if resolved.step_advantage and (resolved.batch_scale or "none") != "none":
        yield "batch_scale would rescale the episodes' advantages, but not those of step_advantage. Choose one."
