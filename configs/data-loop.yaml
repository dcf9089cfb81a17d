# One round of UI-TARS-2's data loop: imitate the last model's right responses, then go on by RL on all records.
# Data: first write those responses. For the next round, sample from this run and train into another output.
#   mmrl data sample Qwen/Qwen2.5-VL-7B-Instruct --task gui --data actions.jsonl --style think --out kept.jsonl
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
data:
  - &records {task: gui, train: actions.jsonl, eval: held_out.jsonl, style: think}
rollout: {group_size: 8, max_new_tokens: 512}
stages:
  - data: [{<<: *records, train: kept.jsonl}]
    train: {method: sft, epochs: 1, prompts_per_step: 32, lr: 1.0e-5}
  - train: {method: grpo, steps: 200, prompts_per_step: 32, lr: 1.0e-6}
