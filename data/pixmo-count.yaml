description: PixMo-Count, splits validation and test. The count must be exact.
credit: Deitke et al., "Molmo and PixMo", 2024.
task: counting
task_options: {points: false}
data: {path: pixmo-count, format: pixmo-count, split: test}
download: >-
  allenai/pixmo-count holds addresses, not images. Copy the dataset to a folder, and save each row's image_url in its
  images/ under the name in image_sha256. The folder that Molmo's download script writes can be read as it is.
