# Actions on a screen of buttons: a tiny model from scratch, by imitation and then GRPO.
model: {name: tiny-qwen3-vl, train_vision: true, coords: pixels}  # two digits are learned sooner than three
media: {max_pixels: 9216}
data:
  - task: gui
    train: {generate: 2000}
    eval: {generate: 400}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 24, batch_size: 128}
stages:
  - train: {method: sft, steps: 400, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 200}
  - train: {method: grpo, steps: 120, prompts_per_step: 16, lr: 2.0e-4, warmup_steps: 10, schedule: linear}
