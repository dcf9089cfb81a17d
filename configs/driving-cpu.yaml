# Five manoeuvres from one frame of highway-env: a tiny model from scratch imitates a rule, then GRPO rewards the driving
# score. Needs the extra gym.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 16384}
data:
  - &road
    task: driving
    train: {generate: 1000}
    eval: {generate: 200}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 6, action_tokens: true}
stages:
  - train: {method: sft, steps: 300, prompts_per_step: 16, lr: 7.0e-4, warmup_steps: 20, save_every: 150}
  - train: {method: grpo, steps: 30, prompts_per_step: 8, lr: 1.5e-4, warmup_steps: 4, schedule: linear}
