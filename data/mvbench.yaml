description: MVBench, twenty tasks of multiple choice on clips. A question's start and end select its part of the video.
credit: Li et al., "MVBench", 2023.
task: qa
data: {path: MVBench, format: mvbench}
download: Download OpenGVLab/MVBench, and unpack the archives in its folder video.
group_by: [task]
