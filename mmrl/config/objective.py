"""The settings of the advantage and the loss, and which of them go together. docs/methods.md describes them."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from mmrl.config.section import Amount, Count, Section, Share
from mmrl.errors import suggestion

Aggregation = Literal["sequence", "token", "constant"]
Ratio = Literal["token", "sequence", "product"]
BatchScale = Literal["none", "rewards", "tokens", "untied"]
ADVANTAGES = ("standardised", "centred", "leave_one_out", "none")
LOSSES = ("clipped", "unclipped", "log_clipped", "weighted")

# A key that only tunes a part, and the key that switches that part on.
DEPENDENT_KEYS = {
    "drift_cap": "drift",
    "reference_shaping": "reference_in_group",
    "imitation_weight": "imitation",
    "imitation_warmup": "imitation",
    "imitation_decay": "imitation",
    "imitation_end": "imitation_decay",
    "top_entropy_of": "top_entropy",
    "distill_from": "distill",
    "distill_beta": "distill",
}
PREFERENCE_KEYS = {"preference", "preference_beta", "image_preference", "masked_pixels", "anchor", "bco", "chosen_nll"}
LOSSES_OF_KEY = {
    "clip_low": ("clipped", "log_clipped"),
    "clip_high": ("clipped", "log_clipped"),
    "dual_clip": ("clipped", "unclipped", "log_clipped"),
    "weight_cap": ("weighted",),
}


def _built_in_or_own(names: Collection[str]) -> AfterValidator:
    def check(name: str | None) -> str | None:
        if name is not None and name not in names and ":" not in name:
            raise ValueError(f"unknown name '{name}'. {suggestion(name, names)} Your own is given as file.py:function.")
        return name

    return AfterValidator(check)


def _above_one_or_off(value: float) -> float:
    if value and value <= 1:
        raise ValueError("should be above 1, or 0 for none")
    return value


AboveOne = Annotated[float, AfterValidator(_above_one_or_off)]


class UsersPart(Section):
    name: str  # file.py:Class
    options: dict[str, Any] = {}


class ObjectiveSettings(Section):
    """What a method presets. None leaves the choice to it; 0, false or none switches a part off.

    The files in training/parts declare further keys, which `load_plan` validates. A stored run is read without them.
    """

    model_config = ConfigDict(extra="allow")

    parts: list[Annotated[UsersPart, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)]] | None = None
    # Groups
    reference_in_group: bool | None = None
    resample: Annotated[int, Field(ge=0, le=100)] | None = None
    # Advantages
    advantage: Annotated[str | None, _built_in_or_own(ADVANTAGES)] = None
    critic: Literal["turn", "token", False] | None = None
    batch_scale: BatchScale | None = None
    advantage_limit: Amount | None = None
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
    top_entropy_of: Literal["tokens", "turns"] | None = None
    aggregation: Aggregation | None = None
    # Further terms
    kl: Amount | None = None
    drift: Amount | None = None
    drift_cap: Annotated[float, Field(gt=0)] | None = None
    entropy_bonus: Amount | None = None
    imitation: Share | None = None
    imitation_weight: Literal["even", "uncertainty"] | None = None
    imitation_warmup: Count | None = None
    imitation_decay: Count | None = None
    imitation_end: Share | None = None
    # A teacher
    distill: Amount | None = None
    distill_from: Literal["vocabulary", "token"] | None = None
    distill_beta: Share | None = None
    # Pairs
    preference: Annotated[float, Field(gt=0)] | None = None
    preference_beta: Annotated[float, Field(gt=0)] | None = None
    image_preference: Amount | None = None
    anchor: Amount | None = None
    bco: Amount | None = None
    chosen_nll: Amount | None = None

    @property
    def distills_vocabulary(self) -> bool:
        return bool(self.distill) and self.distill_from != "token"

    @property
    def needs_reference(self) -> bool:
        """Whether it compares with the weights that its stage began with."""
        return bool(self.kl or self.preference)

    @property
    def trains_on_gold(self) -> bool:
        return bool(self.reference_in_group or self.imitation)


def conflicts(given: ObjectiveSettings, resolved: ObjectiveSettings) -> Iterator[str]:
    """Messages for keys that clash, or that are `given` and have no effect. `resolved` is the preset plus `given`."""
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
    if given.distill_beta is not None and resolved.distill_from == "token":
        yield "distill_beta goes with distill_from: vocabulary, as one token tells only of the reverse KL"
    if resolved.advantage == "none" and not (resolved.distill or resolved.critic):
        yield "advantage: none leaves nothing to learn from without distill or critic"
    if resolved.advantage == "none" and (resolved.resample or resolved.trains_on_gold):
        yield "resample, reference_in_group and imitation need a group's advantages, as in method: grpo or kdrl"
    if resolved.advantage == "none" and not resolved.critic and getattr(resolved, "accuracy_range", None):
        yield "accuracy_range filters by the reward, which advantage: none does not use"
    if resolved.reference_in_group and resolved.imitation:
        yield "reference_in_group and imitation would each train on the gold answer. Choose one."
