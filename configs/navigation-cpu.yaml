# Goals over up to three recorded screens: a tiny model from scratch, by imitation and then UI-S1.
model: {name: tiny-qwen3-vl, train_vision: true, coords: pixels}  # two digits are learned sooner than three
media: {max_pixels: 9216}
data:
  - task: navigation
    train: {generate: 1000}
    eval: {generate: 200}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 24, max_turns: 3}
stages:
  - train: {method: sft, steps: 400, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 200}
  - train: {method: ui-s1, steps: 60, prompts_per_step: 8, lr: 1.5e-4, warmup_steps: 10, schedule: linear}
