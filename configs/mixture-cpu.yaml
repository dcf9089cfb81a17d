# Four datasets for a tiny model: two that it can learn, one that it has mastered, and one with wrong labels.
# Find their weights with: mmrl mix search mixture-cpu
model: {name: tiny-qwen3-vl}
media: {max_pixels: 9216}
data:
  - &dataset
    name: colour
    task: classification
    task_options: {asks: colour}
    template: "{question}"  # a model without language has no use for the instruction
    train: {generate: 300}
    eval: {generate: 150}
  - &side {<<: *dataset, name: side, task_options: {asks: side}}
  - &size {<<: *dataset, name: size, task_options: {asks: size}}
  - &mislabelled {<<: *dataset, name: mislabelled, train: {generate: 300, mislabel: 1}, eval: null}
rollout: {group_size: 8, max_new_tokens: 2}
stages:
  # The first two stages stand in for pretraining. They leave a model that sees colour and side, but guesses at them.
  - model: {train_vision: true}
    data: [{<<: *dataset, weight: 2}, *side, *size]
    train: {method: sft, steps: 300, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 10}
  - data: [*mislabelled, {<<: *side, train: {generate: 300, mislabel: 1}}, *size]
    train: {method: sft, steps: 60, prompts_per_step: 16, lr: 1.0e-3, schedule: linear}
  - train: {method: grpo, steps: 36, prompts_per_step: 16, lr: 3.0e-5}
