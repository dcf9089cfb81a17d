description: Video-MME without subtitles, multiple choice on short, medium and long videos. Accuracy over all questions.
credit: Fu et al., "Video-MME", 2024. In the layout of lmms-eval's copy.
task: qa
data: {path: Video-MME/videomme/test-00000-of-00001.parquet, format: video-mme}
download: Download lmms-lab/Video-MME, unpack its videos there, and name its table.
group_by: [length, domain]
