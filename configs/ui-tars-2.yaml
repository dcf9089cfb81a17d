# UI-TARS-2: PPO over long episodes in a browser. Train one for each kind of page, and join them with mmrl merge.
# Data: records of pages. Needs the extra web.
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
data:
  - {task: web, train: pages.jsonl, eval: {holdout: 0.05}, style: think}
rollout: {group_size: 1, max_new_tokens: 512, max_turns: 50, window: 5}
train: {method: ui-tars-2, steps: 300, prompts_per_step: 128, lr: 1.0e-6, critic_warmup: 20}
