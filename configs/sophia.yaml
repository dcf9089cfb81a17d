# SOPHIA: imitate a text-only reasoner's shortest right solutions, from the model's own descriptions of the pictures.
# Data: first write them from your records, with the reasoner behind an endpoint:
#   mmrl data sample Qwen/Qwen2.5-VL-7B-Instruct --task math --data questions.jsonl --out solutions.jsonl \
#       --reasoner REASONER --reasoner-url http://localhost:8000/v1 --max-new-tokens 8192
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
data:
  - {task: math, train: solutions.jsonl, eval: {holdout: 0.02}, style: think}
rollout: {max_new_tokens: 8192}
train: {method: sft, epochs: 1, prompts_per_step: 512, lr: 2.0e-5}
