# R1-Reward: training a judge to reason about which of two responses is better, by StableReinforce.
# Data: records whose question holds the user's question and both responses, and whose answer is 1 or 2.
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
judge: {model: Qwen/Qwen2.5-VL-7B-Instruct}  # for whether the verdict follows from the reasoning
data:
  - {task: qa, train: comparisons.jsonl, eval: {holdout: 0.02}, style: think, rewards: {format: 0.5}}
rollout: {group_size: 4, max_new_tokens: 1024}
train: {method: stable-reinforce, steps: 200, prompts_per_step: 256, mini_batches: 2, lr: 3.0e-7, kl: 0.001}
