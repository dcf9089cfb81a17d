# An offline adaptation of CO-RFT: imitate all recorded episodes, then each chunk by how good a critic finds it.
# Data: 30 to 60 records of seeds with `actions`.
model: {name: Qwen/Qwen2.5-VL-3B-Instruct, lora: {rank: 32}}
media: {max_pixels: 50176}
data:
  - {task: gym, task_options: {bins: 256, chunk: 4}, train: demonstrations.jsonl, eval: seeds.jsonl}
rollout: {max_new_tokens: 128, max_turns: 100, window: 1, action_tokens: true}
stages:
  - train: {method: sft, epochs: 10, prompts_per_step: 4}
  - train: {method: co-rft, epochs: 20, prompts_per_step: 4, lr: 2.0e-5}
