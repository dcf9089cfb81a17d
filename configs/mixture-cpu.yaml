# Four datasets for a tiny model: two that it can learn, one that it has mastered, and one with wrong labels.
# Find their weights with: mmrl mix search mixture-cpu
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 9216}
data:
  - &colour
    name: colour
    task: classification
    task_options: {asks: colour}
    template: "{question}"  # a model without language has no use for the instruction
    train: {generate: 64}
    eval: {generate: 150}
  - &side {<<: *colour, name: side, task_options: {asks: side}}
  - &size {<<: *colour, name: size, task_options: {asks: size}}
  - &mislabelled {<<: *colour, name: mislabelled, train: {generate: 64, mislabel: 1}, eval: null}
rollout: {group_size: 8, max_new_tokens: 2}
stages:
  # The first two stages stand in for pretraining. They leave a model that sees colour and side, but guesses at them.
  - data:
      - {<<: *colour, train: &many {generate: 300}, weight: 2}
      - {<<: *side, train: *many}
      - {<<: *size, train: *many}
    train: {method: sft, steps: 300, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 10}
  - model: {train_vision: false}
    data:
      - {<<: *mislabelled, train: &random {generate: 300, mislabel: 1}}
      - {<<: *side, train: *random}
      - {<<: *size, train: *many}
    train: {method: sft, steps: 25, prompts_per_step: 16, lr: 1.0e-3, schedule: linear}
  - train: {method: grpo, steps: 48, prompts_per_step: 16, lr: 1.0e-4, warmup_steps: 10}
