# A box and a point for one of two shapes: a tiny model from scratch, by imitation and then GRPO. Needs the extra segmentation.
model: {name: tiny-qwen3-vl, train_vision: true, coords: pixels}  # two digits are learned sooner than three
media: {max_pixels: 9216}
data:
  - task: segmentation
    task_options: {segmenter: flood}
    train: {generate: 2000}
    eval: {generate: 200}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 32}
stages:
  - train: {method: sft, steps: 600, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 200}
  - train: {method: grpo, steps: 60, prompts_per_step: 8, lr: 1.5e-4, schedule: linear}
