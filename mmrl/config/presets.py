"""Named methods. Each is a set of defaults for keys under `train` and `rollout`; docs/methods.md explains them."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    train: dict[str, Any]
    rollout: dict[str, Any] = {}


VIDEO_R1_LENGTHS = (320, 512)
GRPO = {"advantage": "standardised", "clip_low": 0.2, "clip_high": 0.2, "aggregation": "sequence", "kl": 0.0}
PRESETS = {
    "grpo": Preset(GRPO),
    "sft": Preset({"aggregation": "token", "kl": 0.0}),
    "t-grpo": Preset(GRPO | {"temporal_bonus": 0.3, "length_bonus": 0.2}),
    "tempsamp": Preset(GRPO | {"reference_in_group": True, "shaping": "soft"}),
    "mgpo": Preset(GRPO, {"tools": ["zoom"], "zoom_first": True, "max_turns": 2}),
    "mini-o3": Preset(
        GRPO | {"clip_high": 0.3, "aggregation": "token", "mask": ["over_turn"]},
        {"tools": ["zoom"], "max_turns": 6, "eval_max_turns": 12, "max_images": 12},
    ),
    "vigorl": Preset(GRPO | {"shaping": "exploration"}, {"tools": ["zoom"], "max_turns": 5}),
    "framethinker": Preset(GRPO | {"shaping": "consistency"}, {"tools": ["frames"], "max_turns": 5}),
    "simpletir": Preset(GRPO | {"mask": ["void"]}),
    "ui-s1": Preset(GRPO | {"aggregation": "token", "step_advantage": 1.0, "min_return_deviation": 0.3}),
    "arpo": Preset(GRPO | {"clip_high": 0.3, "replay_successes": 8}),
    "dart": Preset(GRPO | {"easy_group_size": 2, "replay_successes": 8}),
}
