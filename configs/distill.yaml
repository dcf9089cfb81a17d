# On-policy distillation: a large model teaches a small one of its family.
# Data: records with a picture and a question. Only the eval set needs answers.
model: {name: Qwen/Qwen3.5-2B, lora: {rank: 64}}
teacher: {model: Qwen/Qwen3.5-9B}
data:
  - {task: qa, train: questions.jsonl, eval: labelled.jsonl}
rollout: {group_size: 4, max_new_tokens: 512}
train: {method: distill, steps: 200, prompts_per_step: 64, lr: 1.0e-4}
