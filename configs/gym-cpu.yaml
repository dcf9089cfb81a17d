# Walking to a red ball in BabyAI: a tiny model from scratch imitates the level's bot, then GRPO rewards its successes on
# further seeds. Needs the extra gym.
model: {name: tiny-qwen3-vl, train_vision: true}
media: {max_pixels: 9216}
data:
  - &level
    task: gym
    task_options:
      env: BabyAI-GoToRedBall-v0
      env_options: {agent_pov: true, agent_view_size: 5, tile_size: 19, room_size: 6, num_dists: 0}
      actions: [left, right, up]
      scoring: success
      budget_factor: 2
    train: {generate: 1000}
    eval: {generate: 200}
    template: "{question}"  # a model without language has no use for the instruction
rollout: {group_size: 8, max_new_tokens: 2, max_turns: 24, window: 1, action_tokens: true, batch_size: 128}
stages:
  - data: [{<<: *level, train: {generate: 40}}]
    train: {method: sft, steps: 150, prompts_per_step: 4, lr: 7.0e-4, warmup_steps: 20, save_every: 150}
  - train: {method: grpo, steps: 40, prompts_per_step: 8, lr: 2.0e-4, warmup_steps: 4, schedule: linear}
