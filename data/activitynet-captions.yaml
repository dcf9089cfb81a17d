description: ActivityNet Captions as moment retrieval, one query for each sentence of val_2.
credit: Krishna, Hata, Ren, Fei-Fei and Niebles, "Dense-Captioning Events in Videos", 2017.
task: temporal
task_options: {highlights: false}
data: {path: val_2.json, format: activitynet}
download: Take val_2.json from the authors' captions archive, and name the folder of the videos with --videos.
