# Clicking MiniWoB++'s button in a real browser: a tiny model from scratch imitates a few recorded clicks, then GRPO
# rewards its successes on further seeds. Needs the extra web, Chromium and its driver.
model: {name: tiny-qwen3-vl, train_vision: true, coords: pixels}  # two digits are learned sooner than three
media: {max_pixels: 9216}
data:
  - &button
    task: web
    task_options: {page: miniwob/click-test, browsers: 2, settle: 0}
    train: {generate: 1000}
    eval: {generate: 300}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 16, max_turns: 2}
stages:
  - data: [{<<: *button, task_options: {page: miniwob/click-test, clicks: ["#subbtn"]}, train: {generate: 20}}]
    train: {method: sft, steps: 150, prompts_per_step: 16, lr: 1.0e-3, warmup_steps: 20, save_every: 100}
  - train: {method: grpo, steps: 60, prompts_per_step: 8, lr: 2.0e-4, warmup_steps: 5, schedule: linear}
