# AutoVLA: a plan from one frame, under a driving score and a price on reasoning. Needs the extra gym.
# Data: for the first stage, records of seeds, the hard ones with `reasoning`.
model: {name: Qwen/Qwen2.5-VL-3B-Instruct, lora: {rank: 8}}
data:
  - &road {task: driving, train: {generate: 5000}, eval: {generate: 200}, style: think, rewards: {accuracy: 10}}
rollout: {group_size: 8, max_new_tokens: 512}
stages:
  - data: [{<<: *road, train: reasoned.jsonl}]
    train: {method: sft, epochs: 1, prompts_per_step: 32}
  - rollout: {temperature: 0.2}
    train: {method: autovla, steps: 500, prompts_per_step: 8, lr: 3.0e-5}
