# What presets.py trains with each method, after a cold start. Each prompt comes five times.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 9216}
data:
  - {task: "row_of_shapes.py:LastInRow", name: row, train: {generate: 64}, eval: {generate: 400}, style: think}
rollout: {group_size: 8, max_new_tokens: 48}
# Four updates a batch for every method: with one, the ratio is always 1, and the losses hardly differ.
train: {steps: 40, prompts_per_step: 8, mini_batches: 4, lr: 1.0e-4, warmup_steps: 4, schedule: linear, eval_every: 0}
judge: {model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, sees_media: false}
