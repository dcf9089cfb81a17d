"""Named methods. Each is a set of defaults for keys under `train` and `rollout`; docs/methods.md explains them."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    train: dict[str, Any]
    rollout: dict[str, Any] = {}
    mini_batches: int = 1  # its paper's, where its point is its ratio or its clip, which one update leaves idle
    samples: bool = True  # or else it learns from the responses that its records hold


GRPO = {"advantage": "standardised", "loss": "clipped", "clip_low": 0.2, "clip_high": 0.2, "aggregation": "sequence"}
CENTRED = GRPO | {"advantage": "centred", "aggregation": "token"}
PPO = CENTRED | {"advantage": "none", "critic": "token"}
DART = GRPO | {"easy_group_size": 2, "replay_successes": 8}
PRESETS = {
    "grpo": Preset(GRPO),
    "sft": Preset({"aggregation": "token"}, samples=False),
    "dr-grpo": Preset(CENTRED | {"aggregation": "constant"}),
    "dapo": Preset(
        GRPO | {"clip_high": 0.28, "aggregation": "token", "resample": 20, "overlong_share": 0.2}, mini_batches=16
    ),
    "gspo": Preset(GRPO | {"ratio": "sequence", "clip_low": 3e-4, "clip_high": 4e-4}, mini_batches=4),
    "cispo": Preset(GRPO | {"loss": "weighted", "aggregation": "token"}, mini_batches=16),
    "rloo": Preset(GRPO | {"advantage": "leave_one_out", "ratio": "product"}),
    "lite-ppo": Preset(CENTRED | {"batch_scale": "rewards"}),
    "cpgd": Preset(CENTRED | {"loss": "log_clipped", "batch_scale": "untied", "drift": 0.01}),
    "stable-reinforce": Preset(
        GRPO
        | {"advantage": "centred", "batch_scale": "tokens", "advantage_limit": 3, "max_ratio": 1000, "consistency": 0.5}
    ),
    "apo": Preset(GRPO | {"kl": 0.001, "kl_by_difficulty": True, "verbosity_base": 1.00001}),
    "ssb": Preset(GRPO | {"buffer_share": 0.25}),
    "luffy": Preset(
        CENTRED
        | {"loss": "unclipped", "aggregation": "constant", "entropy_bonus": 0.001}
        | {"reference_in_group": True, "reference_shaping": 0.1}
    ),
    "chord": Preset(GRPO | {"aggregation": "token", "imitation": 0.1, "imitation_weight": "uncertainty"}),
    "acre": Preset(GRPO | {"reorder_bonus": 1.0}),
    "trust-grpo": Preset(GRPO | {"reasoning_bonus": 0.3}),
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
    "dart": Preset(DART),
    "dart-gui": Preset(
        DART
        | {"ratio": "sequence", "clip_low": 0.1, "clip_high": 0.28, "kl": 0.1}
        | {"importance": "truncated", "importance_cap": 1, "top_entropy": 0.8, "top_entropy_of": "turns"}
        | {"turn_limit": True}
    ),
    "simplevla-rl": Preset(
        GRPO | {"clip_high": 0.28, "aggregation": "token", "accuracy_range": [0.1, 0.9]},
        {"action_tokens": True, "temperature": 1.6},
    ),
    "activevln": Preset(GRPO | {"clip_high": 0.28, "aggregation": "token", "resample": 20}, {"temperature": 1.2}),
    "autovla": Preset(GRPO | {"reasoning_price": 0.3, "kl": 0.04}),
    "vlm-rl": Preset(GRPO | {"frame_reward": 1.0}),
    "ppo": Preset(PPO),
    "vla-rl": Preset(PPO | {"critic": "turn", "discount": 0.99}, {"action_tokens": True, "temperature": 1.5}),
    "ui-tars-2": Preset(PPO | {"clip_high": 0.28, "lambda_by_length": 0.05, "critic_lambda": 1.0}),
    "co-rft": Preset({"aggregation": "token", "q_temperature": 0.1, "q_discount": 0.99}, samples=False),
    "vrag-rl": Preset(GRPO | {"search_reward": True}, {"tools": ["search", "zoom"], "max_turns": 5}),
    "pixel-reasoner": Preset(GRPO | {"tool_bonus": 0.5}, {"tools": ["zoom"], "max_turns": 4}),
    "vision-zero": Preset(GRPO | {"self_play": True, "kl": 0.04}),
    "rlfr": Preset(GRPO | {"flow_reward": 0.01}),
    "distill": Preset(CENTRED | {"advantage": "none", "distill": 1.0}),
    "kdrl": Preset(GRPO | {"aggregation": "token", "distill": 0.1}),
    "dpo": Preset({"preference": 1.0}, samples=False),
    "mpo": Preset({"preference": 0.8, "bco": 0.2, "chosen_nll": 1.0}, samples=False),
    "opa-dpo": Preset({"preference": 1.0, "image_preference": 0.2, "anchor": 1.0}, samples=False),
}
