# SimpleVLA-RL: a few demonstrations, then GRPO on whole episodes with success as the only reward.
# Data: records of your simulator's seeds, those of the first stage with `actions`. Register its id with Gymnasium.
model: {name: Qwen/Qwen2.5-VL-3B-Instruct}
media: {max_pixels: 50176}
data:
  - &seeds {task: gym, task_options: {bins: 256, chunk: 8, scoring: success}, train: seeds.jsonl, eval: {holdout: 0.05}}
rollout: {group_size: 8, max_new_tokens: 256, max_turns: 64, window: 1, action_tokens: true}
stages:
  - data: [{<<: *seeds, train: demonstrations.jsonl, eval: null}]
    train: {method: sft, steps: 1000, prompts_per_step: 4, lr: 2.0e-5}
  - train: {method: simplevla-rl, steps: 200, prompts_per_step: 64, lr: 5.0e-6}
