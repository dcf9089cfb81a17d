# Any one frame answers three quarters of the training questions. The others, and all held-out ones, need the order.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 4096, max_frames: 4}
data:
  - &order
    name: order
    task: qa
    task_options: {scene: order, kind: short}
    train: {generate: 600}
    eval: {generate: 400}
    template: "{question}"  # a model without language has no use for the instruction
  - &glance {name: glance, task: "glances.py:Glance", train: {generate: 600}, weight: 3, template: "{question}"}
rollout: {group_size: 8, max_new_tokens: 3}
train: {prompts_per_step: 16, eval_every: 0, save_every: 1000}
stages:  # the first two leave both kinds of question half learned
  - data: [&seen {<<: *order, train: {generate: 200}}]
    train: {method: sft, steps: 300, lr: 1.0e-3, warmup_steps: 20}
  - data: [*seen, {<<: *glance, train: {generate: 200}, weight: 1}]
    train: {method: sft, steps: 50, lr: 5.0e-4, schedule: linear}
  - train: {method: t-grpo, steps: 150, lr: 2.0e-4, warmup_steps: 10, schedule: linear}
