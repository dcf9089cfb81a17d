# SmolVLM2 learns to tell six kinds of defect on steel, on a CPU. The method, length and rates are the defaults.
# Data: NEU-DET, of Song and Yan's NEU surface defect database (Northeastern University, China), in its Pascal VOC
# layout. Give data.0.train and data.0.eval as its folder, with ImageSets/Main/train.txt and val.txt, or as those lists.
model: {name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct, lora: {rank: 16}}
media: {max_pixels: 262144}
data:
  - task: classification
    train: NEU-DET
    eval: NEU-DET
