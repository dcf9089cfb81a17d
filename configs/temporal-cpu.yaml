# When a shape is on screen: a tiny model from scratch imitates a few answers, then TempSamp-R1 trains on further clips.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 4096, max_frames: 8}
data:
  - &events
    task: temporal
    train: {generate: 1000}
    eval: {generate: 400}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 8}
stages:
  - data: [{<<: *events, train: {generate: 200}}]
    train: {method: sft, steps: 200, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 100}
  - train: {method: tempsamp, steps: 120, prompts_per_step: 8, lr: 2.0e-4, warmup_steps: 10, schedule: linear}
