description: QVHighlights, 1,550 validation queries with their moments and rated clips. Add highlights=true to rate clips.
credit: Lei, Berg and Bansal, "QVHighlights", 2021. Annotations CC BY-NC-SA 4.0.
task: temporal
data: {path: highlight_val_release.jsonl, format: qvhighlights}
download: Take data/highlight_val_release.jsonl from github.com/jayleicn/moment_detr, and name the videos with --videos.
