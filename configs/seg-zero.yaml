# Seg-Zero, with VisionReasoner's reward: a box and a point for each object. Needs the extra segmentation.
# Data: COCO's instances, or records whose objects have a `segmentation`.
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
data:
  - task: segmentation
    task_options: {segmenter: facebook/sam2.1-hiera-large}
    train: {path: coco/annotations/instances_train2017.json, limit: 9000}
    eval: {holdout: 0.02}
    style: think
    rewards: {accuracy: 3, format: 1, well_formed: 2, no_repeats: 1}
rollout: {group_size: 8, max_new_tokens: 2000}
train: {method: grpo, steps: 500, prompts_per_step: 16, lr: 1.0e-6, kl: 0.01}
