"""Samples from folders of images."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

from graphpress.cli.flags import stated_options
from graphpress.data.inputs import Input
from graphpress.errors import InputError
from graphpress.pipeline.request import make_request
from tests.support.sample_readers import floats, quiet, read, rows_of

WIDE = np.zeros((16, 32, 3), np.uint8)
WIDE[:, :16], WIDE[:, 16:] = (255, 0, 51), (0, 102, 255)
ANY_SIZE = floats(3, "height", "width")


def save(path, image=WIDE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def pixels(folder, inputs=None, **options):
    return read(folder, inputs or floats(3, 16, 32), **options).first["x"][0]


def turned():
    (exif := Image.Exif())[0x0112] = 6  # to be shown a quarter turn to the right
    return np.rot90(WIDE), {"exif": exif, "quality": 100, "subsampling": 0}


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("a.PNG", WIDE, {}),
        ("a.jpg", *turned()),
        ("a.jpeg", Image.fromarray(WIDE).convert("CMYK"), {"quality": 100}),
        ("a.png", Image.fromarray(WIDE).convert("P"), {}),
        ("a.png", Image.fromarray(WIDE).convert("RGBA"), {}),
        ("misnamed.jpg", WIDE, {"format": "WEBP", "lossless": True}),
    ],
    ids=["capitals", "rotated", "cmyk", "palette", "alpha", "misnamed"],
)
def test_an_image_reads_alike_however_it_was_saved(tmp_path, name, image, options):
    save(tmp_path / name, image, **options)
    np.testing.assert_allclose(pixels(tmp_path), WIDE.transpose(2, 0, 1) / 255, atol=0.02)


@pytest.mark.parametrize(
    ("image", "value"),
    [(np.full((4, 4), 51 * 257, np.uint16), 0.2), (np.full((4, 4), 51, np.uint8), 0.2), (np.zeros((4, 4, 4), "B"), 1)],
    ids=["16 bits", "grey", "transparent"],
)
def test_other_kinds_of_pixels_read_as_a_viewer_shows_them(tmp_path, image, value):
    save(tmp_path / "a.png", image)
    np.testing.assert_allclose(pixels(tmp_path), value, rtol=1e-6)


def test_the_flags_size_and_scale_the_pixels(tmp_path):
    save(tmp_path / "a.png")
    flags = "--input m --data d --resize 8 --crop 8x12 --bgr --pixel-max 255 --mean 1 2 5 --std 2"
    options = make_request(stated_options("train", flags.split())).inputs.data_options
    x = pixels(tmp_path, ANY_SIZE, **vars(options))
    assert x.shape == (3, 8, 12)
    assert (x[:, 0, 0].tolist(), x[:, 0, -1].tolist()) == ([25, -1, 125], [127, 50, -2.5])


def test_a_letterbox_keeps_the_proportions_of_any_image(tmp_path):
    save(tmp_path / "a.png")
    raw = Input("x", np.dtype(np.uint8), ("n", 8, 8, 3))
    assert pixels(tmp_path, raw, letterbox=(8,))[:, 0, 0].tolist() == [114] * 2 + [255] * 4 + [114] * 2
    save(tmp_path / "a.png", np.zeros((1, 99, 3), np.uint8))
    assert sorted(pixels(tmp_path, raw, letterbox=(8,))[:, 0, 0]) == [0] + [114] * 7


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        (ANY_SIZE, {}, "any size"),
        (floats(3, 8, 8), {"crop": (6,)}, "8x8 pixels, and the flags make them 6x6"),
        (floats(3, 8, 8), {"mean": (1, 2)}, "one for each"),
        (floats(1, 8, 8), {"bgr": True}, "Drop --bgr"),
        (floats(5, 8, 8), {}, "5 channels"),
        (floats(8), {}, "four axes"),
    ],
)
def test_flags_and_models_that_do_not_fit_images_are_refused(tmp_path, inputs, options, cause):
    save(tmp_path / "a.png")
    with pytest.raises(InputError, match=cause):
        read(tmp_path, inputs, **options)


@pytest.mark.parametrize(
    ("dtype", "white", "pixel_max"),
    [
        ("f", 1, 1),
        ("f", 1, 255),
        ("f", 255, 255),
        ("H", 65535, 1),
        (">H", 65535, 1),
        ("i", 65535, 1),
        ("H", 4095, 4095),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_deep_images_keep_their_precision_and_a_dark_one_stays_dark(tmp_path, dtype, white, pixel_max, channels):
    bright = (white * np.random.default_rng(0).random((4, 4))).astype(dtype)
    images = [(bright / 300).astype(dtype), bright]
    for number, image in enumerate(images):
        save(tmp_path / f"{number}.tif", image)
    found = rows_of(read(tmp_path, floats(channels, 4, 4), pixel_max=pixel_max))
    for (x, _), image in zip(found, images, strict=True):
        np.testing.assert_allclose(x, [image / white * pixel_max] * channels, rtol=1e-5)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.float32(200), "reach 200"),
        (np.float32(1e20), r"reach 1e\+20"),
        (np.uint16(900), "reach 900"),
        (np.float32("nan"), "NaN"),
    ],
)
def test_deep_images_whose_white_is_in_doubt_are_refused(tmp_path, value, cause):
    save(tmp_path / "a.tif", np.full((4, 4), value))
    with pytest.raises(InputError, match=cause):
        read(tmp_path, floats(1, 4, 4), pixel_max=1)


def test_a_float_image_from_python_is_not_black():
    image = Image.fromarray(np.full((4, 4), 0.301, np.float32))
    np.testing.assert_allclose(read([image], floats(1, 4, 4), pixel_max=1).first["x"], 0.301, rtol=1e-5)


def test_the_scale_is_a_guess_only_where_nothing_states_it(tmp_path):
    save(tmp_path / "a.png")
    wanted = floats(3, 16, 32)
    assert read(tmp_path, wanted, bgr=True).scale_guessed
    assert read([Image.fromarray(WIDE)], wanted).scale_guessed
    assert not read(tmp_path, wanted, std=(2,)).scale_guessed
    assert not read(tmp_path, Input("x", np.dtype(np.uint8), wanted.dims)).scale_guessed


def test_classes_come_from_the_list_beside_the_split_and_stray_files_are_passed_over(tmp_path):
    for name, value in (("cat/1.png", 0), ("cat/more/2.png", 51), ("Hen/1.png", 255), ("cover.png", 9)):
        save(tmp_path / "val" / name, np.full((2, 2), value, np.uint8))
    for name in ("cat/._1.png", "cat/Thumbs.db", "cat/3.HEIC", "notes.txt", "__MACOSX/cat/1.png", ".cache/1.png"):
        (path := tmp_path / "val" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("no image")
    (tmp_path / "val/cat/loop").symlink_to("..")
    (tmp_path / "classes.txt").write_text("hen\ndog\ncat\n")
    samples = read(tmp_path / "val", floats(1, 1, 1), progress=(progress := quiet()), pixel_max=255)
    assert rows_of(samples) == [([[[0]]], 2), ([[[51]]], 2), ([[[255]]], 0)]
    assert samples.class_names == ("hen", "dog", "cat")
    assert "1 image(s)" in progress.warnings[0] and "HEIC" not in progress.warnings[0]
    assert "outside the classes' folders" in progress.warnings[1]


def test_a_damaged_image_is_named_at_once(tmp_path):
    with pytest.raises(InputError, match="holds no JPEG"):
        pixels(tmp_path)
    save(path := tmp_path / "cut.jpg", np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(InputError, match=r"cut\.jpg cannot be read"):
        read(tmp_path, floats(3, 8, 8))


def test_images_from_python_read_like_those_of_a_folder():
    image, wanted = Image.fromarray(WIDE), (WIDE.transpose(2, 0, 1) / np.float32(255)).tolist()
    for data in ([(image, 1)] * 2, ([image] * 2, [1, 1]), [{"id": 7, "image": image, "label": 1}] * 2):
        assert rows_of(read(data, floats(3, 16, 32))) == [(wanted, 1)] * 2


def test_images_are_not_held_in_memory(tmp_path):
    for number in range(40):
        save(tmp_path / f"{number}.png")
    tracemalloc.start()
    total_bytes = sum(feed["x"].nbytes for feed in read(tmp_path, floats(3, 128, 128)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < total_bytes / 4
