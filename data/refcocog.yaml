description: RefCOCOg referring expressions, splits val and test. Each sentence counts once, right at IoU 0.5.
credit: Mao et al., 2016. In the layout of lmms-eval's copy.
task: grounding
data: {path: lmms-lab-encoder/RefCOCOg, format: refcoco, split: val}
