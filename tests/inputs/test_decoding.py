import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from sufficio import InvalidInputError
from sufficio.inputs.colour import to_eight_bit
from sufficio.inputs.decoding import FORMATS, MAX_BYTES, open_image
from tests.support.images import PHOTOS, STORED_AS, encode, evaluation_data, png_claiming

PHOTO = np.asarray(Image.open(PHOTOS / "chelsea.png").resize((90, 60)))
GREY = np.asarray(Image.fromarray(PHOTO).convert("L"))


def seen(source):
    return np.asarray(to_eight_bit(open_image(source).decode()[0]).convert("RGB")).astype(int)


def tiff(samples, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, samples, **options)
    return stream.getvalue()


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_is_known_by_content(file_format, tmp_path):
    (tmp_path / "misnamed.txt").write_bytes(encode(PHOTO, file_format))
    assert np.abs(seen(tmp_path / "misnamed.txt") - PHOTO).mean() < 5


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_every_orientation_comes_upright(file_format, orientation):
    data = encode(STORED_AS[orientation](PHOTO), file_format, orientation)
    assert open_image(data).decode()[1] == orientation
    assert np.abs(seen(data) - PHOTO).mean() <= (0 if file_format in ("PNG", "TIFF") else 5)


@pytest.mark.parametrize("options", [{"orientation": 0}, {"orientation": 99}, {"exif": b"Exif\0\0nonsense"}])
def test_broken_metadata_is_passed_over(options):
    assert np.array_equal(seen(encode(PHOTO, **options)), PHOTO)


@pytest.mark.parametrize(
    "data",
    [
        encode(GREY),
        encode(GREY.astype(np.uint16) * 257),
        encode(Image.fromarray(GREY).convert("P")),
        encode(Image.fromarray(GREY).convert("LA")),
        tiff(GREY.astype(np.uint16) * 257, byteorder=">"),
        tiff(65535 - GREY.astype(np.uint16) * 257, photometric="miniswhite"),
        tiff(np.dstack([GREY] * 3).astype(np.uint16) * 257, photometric="rgb"),
        tiff(GREY.astype(np.float32) / 255),
        tiff(GREY.astype(np.float32)),
        tiff(GREY.astype(np.int32) * 257),
    ],
    ids=range(10),
)
def test_every_depth_gives_the_same_grey(data):
    assert np.array_equal(seen(data)[:, :, 1], GREY)


def test_signed_samples_are_stretched():
    assert seen(tiff(np.int16([[-1000, 0, 3000]])))[0, :, 0].tolist() == [0, 64, 255]


def test_nan_samples_are_refused():
    with pytest.raises(InvalidInputError, match="NaN"):
        seen(tiff(np.float32([[0, np.nan]])))


def test_transparency_shows_white():
    rgba = np.uint8([[[200, 0, 0, 255], [200, 0, 0, 128], [9, 9, 9, 0]]])
    assert seen(encode(rgba)).tolist() == [[[200, 0, 0], [227, 127, 127], [255, 255, 255]]]
    for file_format in ("GIF", "PNG"):
        palette = Image.fromarray(np.uint8([[0, 9]])).convert("P")
        assert seen(encode(palette, file_format, transparency=0))[0, :, 0].tolist() == [255, 9]


@pytest.mark.parametrize(
    ("mode", "file_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("YCbCr", "TIFF"), ("LAB", "TIFF")]
)
def test_other_colour_spaces(mode, file_format):
    assert np.abs(seen(encode(Image.fromarray(PHOTO).convert(mode), file_format)) - PHOTO).mean() < 5


def test_cmyk_goes_through_its_profile():
    profile = Path("/usr/share/color/icc/ghostscript/default_cmyk.icc")
    if not profile.exists():
        pytest.skip("no CMYK profile: install Debian's libgs-common")
    inks = ImageCms.profileToProfile(
        Image.fromarray(PHOTO), ImageCms.createProfile("sRGB"), str(profile), outputMode="CMYK"
    )
    cast = np.abs(np.asarray(inks.convert("RGB")) - PHOTO.astype(int)).mean()
    assert np.abs(seen(encode(inks, "TIFF", icc_profile=profile.read_bytes())) - PHOTO).mean() < cast / 2


def test_an_animation_gives_its_first_frame():
    data = encode(GREY, "GIF", save_all=True, append_images=[Image.fromarray(255 - GREY)])
    assert np.array_equal(seen(data)[:, :, 0], GREY)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9])
def test_a_truncated_file_is_refused(file_format, kept):
    data = encode(PHOTO, file_format)
    with pytest.raises(InvalidInputError, match="truncated"):
        seen(data[: int(len(data) * kept)])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "<html>.*not an image file"),
        (encode(PHOTO, "PPM"), "not an image file"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (bytes(MAX_BYTES + 1), "limit is 32 MB"),
        (png_claiming(10_001, 10_000), "100 megapixels"),
        (png_claiming(1, 20_000_000), "on a side"),
        (png_claiming(60_000, 60_000), "100 megapixels"),
        (np.zeros((4, 4, 3), np.float32), "pass uint8"),
        (np.zeros((3, 8, 8), np.uint8), "1, 3 or 4 channels"),
        ("no/such/file.jpg", "No such file"),
        (7, "pass bytes"),
    ],
    ids=range(12),
)
def test_refusals_come_before_decoding(source, message):
    with pytest.raises(InvalidInputError, match=message):
        open_image(source)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=4))
def test_a_damaged_file_decodes_or_is_refused(file_format, changes):
    data = bytearray(encode(PHOTO[:16, :16], file_format))
    for position, value in changes:
        data[position % len(data)] = value
    try:
        opened = open_image(data)
        picture = to_eight_bit(opened.decode()[0]) if opened.pixels < 10**6 else None
    except InvalidInputError:
        return
    assert picture is None or picture.mode in ("RGB", "L")


def test_pngsuite():
    files = sorted(evaluation_data("formats/pngsuite").glob("*.png"))
    pictures = {file.stem: seen(file) for file in files}
    assert len(pictures) == 161
    for name, pixels in pictures.items():
        if name.startswith("basi"):
            assert np.array_equal(pixels, pictures[name.replace("basi", "basn")]), name
        if name.startswith(("tb", "tp1")):
            assert (pixels[0, 0] == 255).all(), name
        if name.endswith("16"):
            assert pixels.std() > 20, name


@pytest.mark.parametrize("scene", ["Landscape", "Portrait"])
def test_camera_orientations_agree(scene):
    folder = evaluation_data("formats/exif_orientation")
    upright = seen(folder / f"{scene}_1.jpg")
    for orientation in range(9):
        assert np.abs(seen(folder / f"{scene}_{orientation}.jpg") - upright).mean() < 4
