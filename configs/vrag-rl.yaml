# VRAG-RL: search a folder of pages, zoom in, and answer. Needs the extra search.
# Data: records with a question, an answer and the `pages` that hold it; and those pages, as PDFs or pictures.
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
data:
  - {task: qa, train: questions.jsonl, eval: {holdout: 0.05}, style: think}
rollout: {group_size: 5, max_new_tokens: 512, tool_options: {search: {folder: pages}}}
train: {method: vrag-rl, steps: 200, prompts_per_step: 32, lr: 1.0e-6, kl: 0.01}
