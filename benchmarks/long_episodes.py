"""A step's time and its largest pass, for episodes of 10 turns and of 100, with a window and without.

python benchmarks/long_episodes.py
"""

import tempfile
from unittest import mock

from workloads import in_own_process, peak_gigabytes

import mmrl


def measure(turns: int, window: int | None) -> str:
    """A pendulum never ends early, and hardly shows one frame twice."""
    from mmrl.sequences.forward import SharedPass
    from mmrl.sequences.micro_batches import token_counts

    read, passes = SharedPass.read, []
    options = {"env": "Pendulum-v1", "bins": 10, "max_actions": turns, "processes": 1}
    counting = mock.patch.object(
        SharedPass, "read", lambda own, batch: passes.append(token_counts(batch)[0]) or read(own, batch)
    )
    with tempfile.TemporaryDirectory() as folder, counting:
        *_, row = mmrl.train(
            model={"name": "tiny-qwen3-vl"},
            media={"max_pixels": 256**2},
            data=[{"seed": 1}, {"seed": 2}],
            task="gym",
            rollout={"group_size": 4, "max_turns": turns, "window": window, "action_tokens": True, "max_new_tokens": 1},
            train={"method": "grpo", "steps": 2, "prompts_per_step": 1},
            output=folder,
            task_options=options,
        ).metrics
    return f"| {window} | {turns} | {row['seconds']:.2f} s | {max(passes):,} | {peak_gigabytes():.2f} |"


if __name__ == "__main__":
    print("| Window | Turns | Step | Tokens in the largest pass | Peak GB |\n" + "|---" * 5 + "|")
    for window in (2, None):
        for turns in (10, 100):
            print(in_own_process(measure, turns, window), flush=True)
