# Finding cells in BCCD's micrographs with a model that cannot write boxes at first: a cold start, then GRPO.
# Give data.0.train and data.0.eval as the Pascal VOC folder; its own splits are used.
model: {name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, lora: {rank: 16}}
media: {max_pixels: 262144}
data:
  - task: grounding
    train: BCCD
    eval: BCCD
rollout: {group_size: 8, max_new_tokens: 24}
stages:
  - train: {method: sft, steps: 40, prompts_per_step: 4, lr: 5.0e-4, warmup_steps: 4}
  - train: {method: grpo, steps: 15, prompts_per_step: 2, lr: 1.0e-4, schedule: linear}
