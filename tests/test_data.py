"""The built-in digits, and a user's own data: `.npz` files, folders of images and IDX files."""

import gzip
import hashlib
import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from gradparity.cases.read import read_case
from gradparity.errors import BadInput
from gradparity.run.comparison import Comparison
from gradparity.run.plan import Plan
from gradparity.run.play import play
from gradparity.run.results import as_json
from gradparity.siblings import digits

PIXELS = np.arange(4 * 6 * 5, dtype=np.uint8).reshape(4, 6, 5)
LABELS = np.array([2, 0, 1, 2], np.uint8)
NETWORK = """
layers = [{ kind = "flatten" }, { kind = "dense", units = 3 }]
loss = { kind = "cross_entropy" }
optimizer = { kind = "sgd" }
[data]
"""
FOLDER, NPZ, IDX = 'folder = "set"', 'npz = "set.npz"', 'images = "x.idx"\nlabels = "y.idx"'


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def home(tmp_path):
    """The same samples in all three forms. It is not the current folder."""
    (tmp_path / "set/images").mkdir(parents=True)
    for n, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"set/images/{n}.png")
    (tmp_path / "set/labels.txt").write_text("2\n0\n1\n2\n")
    np.savez(tmp_path / "set.npz", x=PIXELS, y=LABELS)
    (tmp_path / "x.idx").write_bytes(idx(PIXELS))
    (tmp_path / "y.idx").write_bytes(idx(LABELS))
    return tmp_path


def read(home, table):
    (home / "case.toml").write_text(NETWORK + table)
    return read_case(str(home / "case.toml"))


def refusal(home, table):
    with pytest.raises(BadInput) as caught:
        read(home, table)
    (line,) = str(caught.value).splitlines()
    return line


def assert_holds_the_samples(data):
    np.testing.assert_array_equal(data.inputs(..., "float64").reshape(PIXELS.shape), PIXELS / 255)
    assert data.labels.tolist() == LABELS.tolist()
    assert data.picture == (1, 6, 5)


def test_the_built_in_digits_are_the_first_of_mnist():
    pixels, labels = digits.read_folder()
    assert pixels.shape == (100, 1, 28, 28)
    assert hashlib.sha256(pixels.tobytes()).hexdigest() == (
        "c8d7b3ac57a59fa463cbbcdc21a53485e2990f12ca46d0fef62dd86cadfd67a3"
    )
    assert "".join(map(str, labels)) == (
        "50419213143536172869409112432738690560761879398593"
        "30749809414460456100171630211790267839046746807831"
    )


@pytest.mark.parametrize("table", [FOLDER, IDX, f"{NPZ}\ndivide_by = 255", "folder = '.\\set\\'"])
def test_every_source_gives_the_same_samples(home, table):
    assert_holds_the_samples(read(home, table).data)
    assert read(home, f"{table}\ncount = 2").data.labels.tolist() == [2, 0]


@pytest.mark.parametrize("text", ["2\r\n0\r\n1\r\n2", "\ufeff2\n\n 0 \n1\t\n02\n\n\n"])
def test_labels_as_editors_save_them(home, text):
    (home / "set/labels.txt").write_bytes(text.encode())
    assert_holds_the_samples(read(home, FOLDER).data)


def test_images_as_programs_save_them(home):
    images = home / "set/images"
    for n, mode in enumerate(["RGB", "RGBA", "P"]):
        Image.fromarray(PIXELS[n]).convert(mode).save(images / f"{n}.png")
    (images / "3.png").rename(images / "003.PNG")
    (images / "Thumbs.db").write_bytes(b"")
    assert_holds_the_samples(read(home, FOLDER).data)


def test_a_colour_jpeg_is_grey_unless_colour_is_asked_for(home):
    (home / "set/images/0.png").unlink()
    Image.new("RGB", (5, 6), (200, 0, 0)).save(home / "set/images/0.jpg", quality=100)
    assert read(home, FOLDER).data.raw[0, :, 0, 0] == pytest.approx([60], abs=2)
    case = read(home, f"{FOLDER}\ncolour = true\n[held_out]\n{FOLDER}")
    assert case.held_out.raw[0, :, 0, 0] == pytest.approx([200, 0, 0], abs=2)


def write(content):
    return lambda path: path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[:-30])


def saved(**named):
    return lambda path: np.savez(path, **{"x": PIXELS, "y": LABELS} | named)


@pytest.mark.parametrize(
    ("table", "name", "damage", "cause"),
    [
        (FOLDER, "set", shutil.rmtree, "no such folder"),
        (FOLDER, "set/images/2.png", Path.unlink, "no such image"),
        (FOLDER, "set/images/0.png", Path.unlink, "numbered from 0"),
        (FOLDER, "set/images/2.png", cut, "truncated"),
        (FOLDER, "set/images/2.png", write(b""), "not an image"),
        (FOLDER, "set/images/2.png", Image.new("L", (6, 5)).save, "6x5 pixels, but 0.png is 5x6"),
        (FOLDER, "set/images/2.png", Image.new("RGBA", (5, 6)).save, "transparent"),
        (FOLDER, "set/images/2.png", Image.new("I;16", (5, 6)).save, "more than 8 bits"),
        (FOLDER, "set/images/4.png", Image.new("L", (5, 6)).save, "no label for this image"),
        (FOLDER, "set/labels.txt", Path.unlink, "No such file"),
        (FOLDER, "set/labels.txt", write(b"\n"), "no labels"),
        (FOLDER, "set/labels.txt", write(b"2\n\n0,1\n"), "line 3: expected one whole number"),
        (FOLDER, "set/labels.txt", write(b"2\n0\n3\n2"), "sample 2 has the label 3"),
        (FOLDER, "set/labels.txt", write("2\n0\n1\n2".encode("utf-16")), "save it as UTF-8"),
        (IDX, "x.idx", Path.unlink, "No such file"),
        (IDX, "x.idx", cut, "truncated: 90 bytes where its header says 120"),
        (IDX, "x.idx", write(gzip.compress(idx(PIXELS))[:-20]), "truncated"),
        (IDX, "x.idx", write(idx(LABELS)), "not an IDX file of images"),
        (IDX, "x.idx", write(b"\0\0\x08\x03" + b"\xff" * 12), "truncated"),
        (IDX, "y.idx", write(idx(LABELS[:3])), "3 labels for the 4 images"),
        (IDX, "y.idx", write(idx(LABELS + 1)), "sample 0 has the label 3"),
        (NPZ, "set.npz", Path.unlink, "No such file"),
        (NPZ, "set.npz", cut, "truncated"),
        (NPZ, "set.npz", lambda path: np.savez(path, x_train=PIXELS), "that it has: x_train"),
        (NPZ, "set.npz", saved(y=np.array(list("abab"))), "not an array of real numbers"),
        (NPZ, "set.npz", saved(x=np.array([[0, 1], [np.nan, 0]])), "x[1, 0] is nan"),
        (NPZ, "set.npz", saved(y=LABELS - 1.0), "sample 1 has the label -1"),
        (NPZ, "set.npz", saved(y=LABELS / 2), "sample 2 has the label 0.5"),
    ],
)
def test_a_damaged_file_is_named(home, table, name, damage, cause):
    damage(home / name)
    line = refusal(home, table)
    assert f"{home / name}: " in line and cause in line


def test_two_images_with_one_number_are_refused(home):
    Image.new("L", (5, 6)).save(home / "set/images/2.jpg")
    assert "2.png: 2.jpg has the same number" in refusal(home, FOLDER)


def test_too_many_pixels_are_refused_at_the_first_image(home, monkeypatch):
    monkeypatch.setattr(digits.folder, "MAX_BYTES", 100)
    (home / "set/images/1.png").write_bytes(b"")
    assert "120 bytes, over the limit of 100" in refusal(home, FOLDER)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "data: give x and y"),
        (f"{FOLDER}\ncount = 5", "data.count: expected 1 to 4 samples"),
        ("digits = 101", "data.digits: expected 1 to 100 samples"),
        ("digits = 9\ncount = 2", "data.count: it cannot be used together with digits"),
        (f"{FOLDER}\n{NPZ}", "data.folder: it cannot be used together with npz"),
        (f"{FOLDER}\nshape = [784]", "data.shape: samples of [1, 6, 5] cannot be"),
        ('npz = "set\\train.npz"', "data.npz: a backslash"),
        ('npz = "~nobody-at-all/set.npz"', "No such file"),
        (f"{NPZ}\nchannels_last = true", "data.channels_last: it is for images of 3 axes"),
        (f"{FOLDER}\n[held_out]\ndigits = 1", "held_out.digits: its samples are [1, 28, 28]"),
        (f"{FOLDER}\n[held_out]\n{NPZ}", "held_out.divide_by: missing"),
        (f"{NPZ}\n[held_out]\nx = {np.ones((1, 5, 6)).tolist()}\ny = [0]", "are [5, 6], but"),
        (f"{FOLDER}\n[held_out]\n{IDX}\nshape = [30]", "held_out.shape: the network takes"),
    ],
)
def test_a_fault_in_the_table_names_its_key(home, table, message):
    assert message in refusal(home, table)


def test_an_npz_file_is_never_unpickled(home):
    class Marker:
        def __reduce__(self):
            return Path.touch, (home / "unpickled",)

    saved(x=np.array([Marker()]))(home / "set.npz")
    assert "never unpickled" in refusal(home, NPZ)
    assert not (home / "unpickled").exists()


def test_channels_last_is_asked_for_and_never_guessed(home):
    images = np.stack([PIXELS, PIXELS + 1, PIXELS + 2], axis=-1)
    saved(x=images, y=LABELS[:, None])(home / "set.npz")
    assert "write channels_last = true" in refusal(home, NPZ)
    data = read(home, f"{NPZ}\nchannels_last = true").data
    assert data.picture == (3, 6, 5) and (data.raw[:, 1] == PIXELS + 1).all()
    assert read(home, f"{NPZ}\nchannels_last = false").shapes[0] == (6, 5, 3)


def test_held_out_data_is_scaled_and_shaped_alike_and_scored(home):
    np.savez(home / "both.npz", a=PIXELS, b=LABELS)
    held_out = '[held_out]\nnpz = "both.npz"\nx = "a"\ny = "b"'
    case = read(home, f"{NPZ}\ncount = 1\ndivide_by = 255\nshape = [30]\n{held_out}")
    assert_holds_the_samples(case.held_out)
    run = Comparison(Plan(case, "float64"), {"reference": play("reference", case, "float64")})
    dense = run.sides["reference"].last.after["arrays"][1]
    scores = PIXELS.reshape(4, 30) / 255 @ dense["weight"].T + dense["bias"]
    reported = as_json(run)["sides"]["reference"]["held_out"]
    assert reported["accuracy"] == np.mean(scores.argmax(axis=1) == LABELS)


@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3)), st.booleans(), st.data())
def test_an_idx_file_is_read_whole_or_not_at_all(pixels, zipped, choose):
    content = gzip.compress(idx(pixels)) if zipped else idx(pixels)
    with tempfile.TemporaryDirectory() as folder:
        images, labels = Path(folder, "images"), Path(folder, "labels")
        images.write_bytes(content)
        labels.write_bytes(idx(pixels[:, 0, 0]))
        np.testing.assert_equal(digits.read_idx(images, labels), (pixels[:, None], pixels[:, 0, 0]))
        images.write_bytes(content[: choose.draw(st.integers(0, len(content) - 1))])
        with pytest.raises(digits.DataError, match=r"images: it is (truncated|not an IDX)"):
            digits.read_idx(images, labels)
