import io
import pickle
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from raycxr.imaging.decode import MAX_BYTES, ImageError, Tags, decode, read_image
from raycxr.imaging.grey import stretch
from raycxr.storage import Location
from tests.imaging.image_files import FORMS, exif, interlaced_png, picture, saved, with_bits


def refusal(data):
    with pytest.raises(ImageError) as caught:
        decode(data)
    return caught.value


def largest_difference(pixels, expected):
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.uint8)
    return np.abs(pixels.astype(int) - expected).max()


@pytest.fixture(scope="module")
def radiograph(real_data):
    file = real_data / "nih-originals" / "images" / "00000100_000.png"
    return np.ascontiguousarray(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)[::4, ::5])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_picture(form):
    assert largest_difference(decode(FORMS[form](picture())).pixels, picture()) <= 2


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_real_radiograph(form, radiograph):
    assert largest_difference(decode(FORMS[form](radiograph)).pixels, radiograph) <= 2


def test_nih_originals_match_another_decoder(real_data):
    for file in sorted((real_data / "nih-originals" / "images").iterdir()):
        image = read_image(Location.of(file))
        assert image.tags == Tags()
        assert largest_difference(image.pixels, cv2.imread(str(file))[..., 0]) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_another_decoder(orientation, kind):
    data = saved(picture(), kind, exif=exif(orientation))
    expected = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert largest_difference(decode(data).pixels, expected) <= 1


@pytest.mark.parametrize("channels", [3, 4])
def test_a_colour_png_gives_the_same_levels_with_and_without_a_caption(channels):
    """A text chunk sends the file to the other decoder."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 90, channels), np.uint8))
    caption, files = PngImagePlugin.PngInfo(), [io.BytesIO(), io.BytesIO()]
    caption.add_text("Title", "chest")
    image.save(files[0], "PNG")
    image.save(files[1], "PNG", pnginfo=caption)
    assert largest_difference(*(decode(it.getvalue()).pixels for it in files)) == 0


@given(st.sampled_from(["u2", "i2"]), st.floats(-4e4, 7e4), st.floats(0.5, 7e4))
def test_a_large_image_is_stretched_as_each_of_its_rows_is(kind, black, width):
    values = np.random.default_rng(0).integers(0, 2**16, (300, 260), np.uint16).view(kind).T
    rows = np.stack([stretch(row, black, black + width) for row in values])
    assert largest_difference(stretch(values, black, black + width), rows) == 0


def test_detector_values_in_a_narrow_band_are_stretched():
    pixels = decode(saved(picture().astype(np.uint16) * 10 + 20_000)).pixels
    assert (pixels.min(), pixels.max()) == (0, 255)
    assert np.corrcoef(pixels.ravel(), picture().ravel())[0, 1] > 0.999


def test_a_bright_marker_does_not_darken_twelve_bits():
    values = with_bits(picture(), 12)
    values[0, :3] = 65535
    assert abs(decode(saved(values)).pixels.mean() - picture().mean()) < 10


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_white_border_leaves_the_picture_as_it_is(bits):
    pixels = decode(saved(np.pad(with_bits(picture(), bits), 6, constant_values=65535))).pixels
    assert largest_difference(pixels, np.pad(picture(), 6, constant_values=255)) <= 1


@pytest.mark.parametrize(("count", "value"), [(1, 4096), (1, 5000), (30, 4096)])
def test_values_just_above_twelve_bits_do_not_halve_the_brightness(count, value):
    values = with_bits(picture(), 12)
    values[0, :count] = value
    assert largest_difference(decode(saved(values)).pixels[1:], picture()[1:]) <= 1


def test_transparent_pixels_are_black():
    alpha = np.full_like(picture(), 255)
    alpha[-10:] = 0
    pixels = decode(saved(np.dstack([picture(), alpha]))).pixels
    assert np.array_equal(pixels, np.where(alpha, picture(), 0))


def test_a_grey_level_marked_as_transparent_is_black():
    level = int(picture()[5, 5])
    pixels = decode(saved(picture(), transparency=level)).pixels
    assert level > 0
    assert np.array_equal(pixels, np.where(picture() == level, 0, picture()))


@pytest.mark.parametrize("interlaced", [False, True])
@given(height=st.integers(32, 70), width=st.integers(32, 70), seed=st.integers(0, 2**32))
def test_grey_pngs_of_any_shape_keep_every_pixel(interlaced, height, width, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(height, width), dtype=np.uint8)
    data = interlaced_png(pixels) if interlaced else saved(pixels)
    assert largest_difference(decode(data).pixels, pixels) == 0


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_image_is_refused_even_with_a_marker(level):
    pixels = np.full((200, 200), level, np.uint8)
    pixels[:10, :10] = 255 - level
    assert refusal(saved(pixels)).kind == "blank"
    assert refusal(saved(with_bits(pixels, 16))).kind == "blank"


def test_other_files_are_refused_with_their_cause():
    frames = {"save_all": True, "append_images": [Image.fromarray(255 - picture())]}
    assert "empty" in str(refusal(b""))
    assert refusal(b"<html>Not found</html>").kind == "unsupported"
    assert refusal(saved(picture(), "GIF")).kind == "unsupported"
    assert "several frames" in str(refusal(saved(picture(), "TIFF", **frames)))
    assert "several frames" in str(refusal(saved(picture(), "PNG", **frames)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [7_100, 10_000, 60_000])
def test_too_many_pixels_are_refused_by_the_header(side):
    data = bytearray(saved(picture()))
    struct.pack_into(">II", data, 16, side, side)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    assert refusal(bytes(data)).kind == "too_large"


def test_read_image_refuses_a_huge_or_absent_file(tmp_path):
    with io.FileIO(tmp_path / "huge.png", "w") as file:
        file.truncate(MAX_BYTES + 1)
    for name, kind in (
        ("huge.png", "too_large"),
        ("absent.png", "unreadable"),
        (".", "unreadable"),
    ):
        with pytest.raises(ImageError) as caught:
            read_image(Location.of(tmp_path / name))
        assert caught.value.kind == kind


def test_the_suffix_has_no_say(tmp_path):
    for name in ("a.DCM", "b.gz", "c"):
        (tmp_path / name).write_bytes(saved(picture()))
        assert np.array_equal(read_image(Location.of(tmp_path / name)).pixels, picture())


def test_an_error_survives_pickling():
    error = pickle.loads(pickle.dumps(ImageError("lateral", "From the side.")))
    assert (error.kind, str(error), error.is_expected) == ("lateral", "From the side.", True)
