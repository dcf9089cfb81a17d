# Vision-Zero's game for three: a tiny model from scratch imitates scripted votes and clues, then plays against itself.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 9216}
data:
  - &votes
    task: spy
    task_options: {players: 3, rounds: 1}
    train: {generate: 3000}
    eval: {generate: 200}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 4}
stages:
  - data: [*votes, {<<: *votes, name: clues, task_options: {players: 3, rounds: 1, asks: clue}, eval: null}]
    train: {method: sft, steps: 700, prompts_per_step: 16, lr: 7.0e-4, warmup_steps: 20, save_every: 200}
  - train: {method: vision-zero, steps: 60, prompts_per_step: 8, lr: 1.0e-4, schedule: linear}
