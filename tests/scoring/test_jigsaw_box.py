import numpy as np
from helpers import load, noise_image
from PIL import Image


def test_the_labelled_box_holds_a_patch_from_the_asked_cell():
    cells = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]])
    for number in range(6):
        side = 120 + 2 * number
        Image.fromarray(cells).resize((side, side), Image.Resampling.NEAREST).save(noise_image(f"p/{number}.png"))
    for sample in load("jigsaw_box", "p").samples:
        asked, (x, y) = int(sample.question[-2]) - 1, sample.answer.centre
        patch = np.asarray(sample.image.load().crop(sample.answer), int)
        assert np.abs(patch - cells.reshape(4, 3)[asked]).mean() < 8
        assert 2 * (y > sample.size.height / 2) + (x > sample.size.width / 2) != asked
