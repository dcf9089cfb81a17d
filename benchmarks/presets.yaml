# What presets.py trains with each method, after a cold start.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 9216}
data:
  - {task: "leftmost.py:Leftmost", name: leftmost, train: {generate: 1500}, eval: {generate: 400}, style: think}
rollout: {group_size: 8, max_new_tokens: 32}
# Two updates a batch: with one, the ratio is always 1, and the losses hardly differ.
train: {steps: 60, prompts_per_step: 8, updates_per_batch: 2, lr: 1.0e-4, warmup_steps: 10, schedule: linear, save_every: 60}
judge: {model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, sees_media: false}
