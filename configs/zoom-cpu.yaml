# Dots too fine to see at the input size: a tiny model from scratch learns to zoom in. It imitates a few recorded zooms,
# then GRPO rewards its answers alone on further pictures.
model: {name: tiny-qwen3-vl, train_vision: true, coords: pixels}  # two digits are learned sooner than three
media: {max_pixels: 9216}
data:
  - &dots
    task: qa
    task_options: {scene: detail, kind: short}
    train: {generate: 1500}
    eval: {generate: 400}
    template: "{question}"  # a model without language has no use for the instruction
rollout:
  group_size: 8
  max_new_tokens: 16
  batch_size: 128
  max_turns: 2
  tools: [zoom]
  tool_options: {zoom: {window: 64, enlarge_to: 0}}
stages:
  - data: [{<<: *dots, train: {generate: 150}}]
    train: {method: sft, steps: 450, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 150}
  - train: {method: grpo, steps: 200, prompts_per_step: 16, lr: 2.5e-4, warmup_steps: 10, schedule: linear}
