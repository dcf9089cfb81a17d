format_version: 1
output: run
seed: 0
model:
  name: tiny-qwen2.5-vl
  lora:
    rank: 1
    alpha: null
    targets:
    - q_proj
  train_vision: false
  coords: null
  device: auto
  dtype: auto
  activation_checkpointing: false
  share_prompt: true
  trust_remote_code: false
media:
  max_pixels: 4096
  max_frames: 8
  cache_mb: 1024
data:
- task: counting
  task_options: {}
  style: direct
  system: null
  template: '{question}

    {instruction}'
  rewards: {}
  name: null
  train:
    path: null
    generate: 4
    holdout: null
    seed: null
    limit: null
    format: null
    split: null
    subset: null
    images: null
    columns: {}
  eval:
    path: null
    generate: 2
    holdout: null
    seed: null
    limit: null
    format: null
    split: null
    subset: null
    images: null
    columns: {}
  weight: 1.0
rollout:
  engine: local
  group_size: 4
  min_new_tokens: 0
  max_new_tokens: 16
  max_prompt_tokens: null
  temperature: 1.0
  batch_size: 64
  max_turns: 1
  tools: []
train:
  method: sft
  steps: 2
  prompts_per_step: 2
  updates_per_batch: 1
  lr: 0.01
  warmup_steps: 0
  schedule: constant
  weight_decay: 0.0
  max_grad_norm: 1.0
  micro_batch_tokens: null
  save_every: 50
  keep_checkpoints: 2
  eval_every: null
  kl: 0.1
  advantage: null
  clip_low: null
  clip_high: null
  aggregation: null
trackers: []
