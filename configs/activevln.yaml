# ActiveVLN: imitate a little, then explore. An episode is cut off at twice its expert's actions.
# Data: records of routes, each with the expert's `actions`, in a simulator whose info has is_success and distance.
model: {name: Qwen/Qwen2.5-VL-3B-Instruct}
media: {max_pixels: 76800}
data:
  - task: gym
    task_options: {chunk: 3, scoring: proximity, budget_factor: 2, max_actions: 120}
    train: routes.jsonl
    eval: {holdout: 0.05}
rollout: {group_size: 4, max_new_tokens: 32, max_turns: 40}
stages:
  - train: {method: sft, epochs: 1, prompts_per_step: 32, lr: 2.0e-5}
  - train: {method: activevln, steps: 500, prompts_per_step: 8, lr: 1.0e-6}
