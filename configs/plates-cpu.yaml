# SmolVLM2 learns to read US licence plates, on a CPU. The method, length and rates are the defaults.
# Data: the photographs in seg_and_ocr of github.com/openalpr/benchmarks. Give data.0.train and data.0.eval as CSV
# files with the columns `image` and `answer`.
model: {name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, lora: {rank: 16}}
media: {max_pixels: 262144}
data:
  - task: ocr
    task_options: {ignore_separators: true}
    template: "{question} Answer with the licence plate's number alone."
    train: plates/train.csv
    eval: plates/val.csv
rollout: {max_new_tokens: 16}
