# Any one frame answers three quarters of the training questions. The others, and all held-out ones, need the order.
# As in mixture.yaml, the first two stages stand in for pretraining: the model learns to see, and then forgets the answers.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 4096, max_frames: 4}
data:
  - &order
    name: order
    task: "clips.py:FourSquares"
    train: {generate: 400}
    eval: {generate: 400}
    template: "{question}"  # a model without language has no use for the instruction
  - &side {<<: *order, name: side, task_options: {asks: side}, eval: null, weight: 3}
rollout: {group_size: 8, max_new_tokens: 3}
train: {prompts_per_step: 16, eval_every: 0, save_every: 1000}
stages:
  - data: [*order, {<<: *side, weight: 0.3}]
    train: {method: sft, steps: 400, lr: 7.0e-4, warmup_steps: 20}
  - model: {train_vision: false}
    data: [{<<: *order, train: &random {generate: 200, mislabel: 1}}, {<<: *side, train: *random, weight: 1}]
    train: {method: sft, steps: 32, lr: 1.0e-3, schedule: linear}
  - train: {method: t-grpo, steps: 48, lr: 1.0e-4, warmup_steps: 10}
