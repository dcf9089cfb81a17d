description: ScreenSpot-Pro, high-resolution professional software. The click must lie in the element's box.
credit: Li et al., "ScreenSpot-Pro", 2025.
task: gui
task_options: {clicks_only: true}
data: {path: ScreenSpot-Pro, format: screenspot-pro}
download: Run "hf download likaixin/ScreenSpot-Pro --repo-type dataset --local-dir ScreenSpot-Pro".
group_by: [group, ui_type]
