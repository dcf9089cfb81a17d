# DART: a row for each turn, the 80% most uncertain turns, a limit for each task, and stored successes.
# Data: records of pages, each with the recorded `actions` and screens of a success. Needs the extra web.
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
data:
  - {task: web, train: pages.jsonl, eval: {holdout: 0.05}, style: think}
rollout: {group_size: 8, max_new_tokens: 512, max_turns: 30, window: 5}
train: {method: dart-gui, replay_demonstrations: true, steps: 300, prompts_per_step: 8, lr: 1.0e-6}
