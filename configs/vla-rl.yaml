# VLA-RL: PPO by turn, with a critic that trains alone at first, and more episodes of the tasks that fail.
# Data: records of your simulator's seeds, with the field `task` naming each one's. Start from a model that has imitated it.
model: {name: Qwen/Qwen2.5-VL-3B-Instruct, lora: {rank: 32}}
media: {max_pixels: 50176}
data:
  - {task: gym, task_options: {bins: 256, scoring: success}, train: seeds.jsonl, eval: {holdout: 0.05}}
mixture: {bandit: {signal: failure, temperature: 1, levels: task}}
rollout: {group_size: 1, max_new_tokens: 32, max_turns: 200, window: 1}
train: {method: vla-rl, steps: 200, prompts_per_step: 16, lr: 5.0e-6}
