import numpy as np
from PIL import Image

from nlnet.runs.confusion import save_confusion


def test_thousands_of_classes_give_a_small_picture_in_which_one_mistake_shows(tmp_path):
    classes = 2000
    counts = np.zeros((classes, classes), int)
    counts[499, 1501] = 1
    names = [f"class {number}" for number in range(classes)]
    save_confusion(tmp_path / "confusion.png", counts, np.ones(classes, int), names)
    with Image.open(tmp_path / "confusion.png") as image:
        pixels = np.asarray(image.convert("RGB"))
    assert len(pixels) < 1600

    # These are the ends of the colour map. Its bar lies to the right of the square matrix.
    is_empty = (pixels == (247, 251, 255)).all(-1)
    rows = np.flatnonzero(is_empty.sum(1) > 1000)
    columns = np.flatnonzero(is_empty.sum(0) > 1000)
    matrix = pixels[rows][:, columns]
    places = np.argwhere((matrix == (8, 48, 107)).all(-1))
    assert abs(places.mean(0) * classes / len(matrix) - (499, 1501)).max() < 4
