# OPA-DPO: imitate the true answers, then prefer them and the corrected ones to the model's own.
# Data: records with `answer`, `rejected` (the model's own answer) and `corrected`.
model: {name: Qwen/Qwen2.5-VL-7B-Instruct, lora: {rank: 256}}
data:
  - {task: qa, task_options: {kind: free}, train: corrections.jsonl, eval: {holdout: 0.02}}
rollout: {max_new_tokens: 1024}
stages:
  - train: {method: sft, epochs: 2, prompts_per_step: 32, lr: 2.0e-5}
  - train: {method: opa-dpo, epochs: 4, prompts_per_step: 32, lr: 1.0e-6}
