# Three boxes in a room, in two tries: a tiny model from scratch imitates random layouts, then GRPO rewards the rules.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 9216}
data:
  - task: layout
    task_options: {turns: 2}
    train: {generate: 500}
    eval: {generate: 200}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 20, max_turns: 2}
stages:
  - train: {method: sft, steps: 200, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 100}
  - train: {method: grpo, steps: 40, prompts_per_step: 8, lr: 1.5e-4, schedule: linear}
