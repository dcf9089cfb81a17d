# Detecting shapes by colour: a tiny model from scratch, by imitation and then GRPO.
model: {name: tiny-qwen3-vl, train_vision: true, coords: pixels}  # two digits are learned sooner than three
media: {max_pixels: 9216}
data:
  - task: detection
    train: {generate: 2000}
    eval: {generate: 400}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 44}
stages:
  - train: {method: sft, steps: 500, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 250}
  - train: {method: grpo, steps: 120, prompts_per_step: 8, lr: 1.5e-4, warmup_steps: 10, schedule: linear}
