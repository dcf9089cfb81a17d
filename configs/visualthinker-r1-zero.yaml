# VisualThinker-R1-Zero: GRPO on a base model that has had no instruction tuning.
# Data: records of SAT's spatial questions, with their options.
# Then: mmrl eval runs/visualthinker-r1-zero --benchmark cv-bench --style think --max-new-tokens 700
model: {name: Qwen/Qwen2-VL-2B, train_vision: true}
media: {max_pixels: 401408}
data:
  - {task: qa, train: sat_train.jsonl, eval: {holdout: 0.02}, style: think, rewards: {format: 1}}
rollout: {group_size: 8, max_new_tokens: 700}
train: {method: grpo, epochs: 2, prompts_per_step: 8, lr: 1.0e-6, kl: 0.04}
