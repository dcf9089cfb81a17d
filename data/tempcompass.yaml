description: >-
  TempCompass, on action, speed, direction, order and change. Multiple choice; the tables yes_no and caption_matching are
  read too. No judge model is asked, so an answer that does not parse is wrong.
credit: Liu et al., "TempCompass", 2024. In the layout of lmms-eval's copy.
task: qa
data: {path: TempCompass/multi-choice/test-00000-of-00001.parquet, format: tempcompass}
download: Download lmms-lab/TempCompass, unpack its videos there, and name one subset's table.
group_by: [dim]
