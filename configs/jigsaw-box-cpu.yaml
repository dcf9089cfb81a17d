# Finding a patch that was moved: a tiny model from scratch, by imitation and then GRPO.
model: {name: tiny-qwen3-vl, train_vision: true, coords: pixels}  # two digits are learned sooner than three
media: {max_pixels: 9216}
data:
  - task: jigsaw_box
    train: {generate: 1000}
    eval: {generate: 200}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 20}
stages:
  - train: {method: sft, steps: 300, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 100}
  - train: {method: grpo, steps: 50, prompts_per_step: 8, lr: 1.0e-4, schedule: linear}
