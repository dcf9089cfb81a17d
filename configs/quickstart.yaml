# SmolVLM2 learns to count circles, on a CPU.
output: runs/quickstart
model: {name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, lora: {rank: 16}}
media: {max_pixels: 262144}
data:
  - task: counting
    train: {generate: 80}
    eval: {generate: 100}
rollout: {group_size: 8, max_new_tokens: 8}
train: {method: grpo, steps: 60, prompts_per_step: 4, lr: 2.0e-4, schedule: linear, save_every: 20}
