# VLM-RL: CLIP's opinion of each frame sets the speed that is rewarded. Needs the extra gym.
# The range 0 to 0.03 belongs to this CLIP on CARLA's pictures. Calibrate train.frame_range on your own.
model: {name: Qwen/Qwen2.5-VL-3B-Instruct, lora: {rank: 16}}
data:
  - task: driving
    task_options: {chunk: 1, max_actions: 30}
    train: {generate: 5000}
    eval: {generate: 200}
    rewards: {accuracy: 0}
rollout: {group_size: 8, max_new_tokens: 4, max_turns: 30, window: 2, action_tokens: true}
train:
  method: vlm-rl
  good_frame: the road is clear with no car accidents
  bad_frame: two cars have collided with each other on the road
  top_speed: 30
  steps: 200
  prompts_per_step: 8
