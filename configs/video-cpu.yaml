# SmolVLM2 learns which colour came first or last in a clip, by T-GRPO, on a CPU.
model: {name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, lora: {rank: 16}}
media: {max_pixels: 65536, max_frames: 4}
data:
  - task: qa
    task_options: {scene: order, kind: short}
    train: {generate: 80}
    eval: {generate: 100}
rollout: {group_size: 8, max_new_tokens: 6}
# Answers here are only right or wrong, so dividing by the group's deviation would cancel the temporal bonus.
train: {method: t-grpo, advantage: centred, steps: 40, prompts_per_step: 4, lr: 2.0e-4, schedule: linear, save_every: 20}
