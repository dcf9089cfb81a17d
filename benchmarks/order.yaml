# Which colour came first or last: a tiny model from scratch imitates a few answers, then T-GRPO trains on further clips.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 4096, max_frames: 4}
data:
  - &order
    task: qa
    task_options: {scene: order, kind: short}
    train: {generate: 800}
    eval: {generate: 400}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 3}
stages:
  - data: [{<<: *order, train: {generate: 100}}]
    train: {method: sft, steps: 150, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 100}
  - train: {method: t-grpo, steps: 100, prompts_per_step: 8, lr: 2.0e-4, warmup_steps: 10, schedule: linear}
