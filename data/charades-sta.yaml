description: Charades-STA, 3,720 test queries for a moment in a home video. Ends are clipped to the video's duration.
credit: Gao, Sun, Yang and Nevatia, "TALL", 2017, on Charades (Sigurdsson et al., 2016), which is for non-commercial use.
task: temporal
task_options: {highlights: false}
data: {path: charades_sta_test.txt}
download: Take charades_sta_test.txt from the authors of TALL, and name the folder of Charades' videos with --videos.
