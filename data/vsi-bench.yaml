description: >-
  VSI-Bench, spatial questions on videos of rooms. Choices by accuracy and numbers by mean relative accuracy; the mean of
  eight tasks, with the three levels of direction as one.
credit: Yang et al., "Thinking in Space", 2024.
task: qa
data: {path: VSI-Bench/test.jsonl, format: vsi-bench}
download: Download nyu-visionx/VSI-Bench, unpack its archives there, and name its test table.
group_by: [question_type]
average:
  field: question_type
  weights:
    object_counting: 3
    object_abs_distance: 3
    object_size_estimation: 3
    room_size_estimation: 3
    object_rel_distance: 3
    route_planning: 3
    obj_appearance_order: 3
    object_rel_direction_easy: 1
    object_rel_direction_medium: 1
    object_rel_direction_hard: 1
