# SmolVLM2 learns to read a receipt's company, date, address and total into JSON, on a CPU.
# Data: ICDAR 2019's SROIE, as in github.com/zzzDavid/ICDAR-2019-SROIE. Give data.0.train and data.0.eval as JSON lines
# with `image`, and with that receipt's object from the folder `key` as `answer`.
model: {name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, lora: {rank: 16}}
media: {max_pixels: 1048576}
data:
  - task: extraction
    task_options: {ignore_case: true}
    train: receipts/train.jsonl
    eval: receipts/val.jsonl
rollout: {group_size: 4, max_new_tokens: 192}
train: {prompts_per_step: 2}
