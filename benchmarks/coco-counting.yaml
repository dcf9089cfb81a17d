# Counting in real photographs: a question for each class that COCO labels in an image.
# Give data.0.train and data.0.eval as two COCO instances files.
model: {name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, lora: {rank: 16}}
media: {max_pixels: 262144}
data:
  - task: counting
    train: coco/annotations/instances_train2017.json
    eval: coco/annotations/instances_val2017.json
rollout: {group_size: 8, max_new_tokens: 8}
train: {method: grpo, steps: 50, prompts_per_step: 4, lr: 2.0e-4, schedule: linear}
