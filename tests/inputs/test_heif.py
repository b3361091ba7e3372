"""HEIC and AVIF. The files in `heic/` hold `SQUARES`, and were encoded by pillow-heif, since pi-heif only decodes."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sufficio import InvalidInputError
from sufficio.inputs.colour import to_eight_bit
from sufficio.inputs.datasets import find_images
from sufficio.inputs.decoding import open_image, turn
from sufficio.inputs.region_masks import open_region_mask
from sufficio.log.picture_files import for_a_browser
from tests.support.images import encode

FILES = {file.stem: file.read_bytes() for file in (Path(__file__).parent / "heic").iterdir()}
ROW, COLUMN = np.mgrid[:64, :96] // 16
SQUARES = np.dstack([COLUMN * 50, ROW * 80, (ROW + COLUMN) % 2 * 200]).astype(np.uint8)
PLAIN = {"HEIC": FILES["plain"], "AVIF": encode(SQUARES, "AVIF", quality=100, subsampling="4:4:4")}


def seen(data):
    return np.asarray(to_eight_bit(open_image(data).decode()[0])).astype(int)


def assert_shows(data, pixels, error=2):
    assert seen(data).shape == pixels.shape
    assert np.abs(seen(data) - pixels).mean() < error


def box(kind, body):
    return struct.pack(">I4s", 8 + len(body), kind) + body


def clap(left, top, width, height):
    return box(b"clap", struct.pack(">8i", width, 1, height, 1, 2 * left + width - 96, 2, 2 * top + height - 64, 2))


def with_properties(data, *boxes):
    """A file of one picture, with more properties on it."""
    data, added = bytearray(data), b"".join(boxes)
    start = {kind: data.index(kind) - 4 for kind in (b"meta", b"iloc", b"iprp", b"ipco", b"ipma")}

    def length(at):
        return int.from_bytes(data[at : at + 4])

    def grow(at, by):
        data[at : at + 4] = (length(at) + by).to_bytes(4)

    ipma, count, at = start[b"ipma"], 0, start[b"ipco"] + 8
    while at < ipma:
        count, at = count + 1, at + length(at)
    end, links = ipma + length(ipma), bytes(0x81 + count + each for each in range(len(boxes)))
    # The offset of the coded picture is at the same place in both encoders' files.
    for at in (start[b"meta"], start[b"iprp"], start[b"iloc"] + (20 if data[8:12] != b"avif" else 22)):
        grow(at, len(added) + len(links))
    grow(start[b"ipco"], len(added))
    grow(ipma, len(links))
    data[ipma + 18] += len(links)
    return bytes(data[:ipma] + added + data[ipma:end] + links + data[end:])


@pytest.mark.parametrize("name", ["plain", "ten_bit", "second_is_main"])
def test_the_main_picture_is_read_at_eight_bits(name):
    assert_shows(FILES[name], SQUARES)


def test_deep_grey_and_transparency():
    assert_shows(FILES["ten_bit_grey"], SQUARES[:, :, 0])
    assert_shows(FILES["alpha"], np.where(COLUMN[:, :, None] < 3, SQUARES, 255))


def test_a_phones_tiles_are_turned_once_though_exif_repeats_the_turn():
    assert open_image(FILES["phone"]).decode()[1] == 6
    assert_shows(FILES["phone"], np.rot90(SQUARES, -1), error=6)
    assert_shows(open_image(FILES["phone"]).picture, np.rot90(SQUARES, -1), error=6)


@pytest.mark.parametrize("kind", PLAIN)
@pytest.mark.parametrize("crop", [None, (16, 0, 48, 32), (3, 5, 41, 22)])
@pytest.mark.parametrize("quarters", range(4))
@pytest.mark.parametrize("mirror", [None, 0, 1])
def test_the_crop_the_turn_and_the_mirror_apply_in_order(kind, crop, quarters, mirror):
    left, top, width, height = crop or (0, 0, 96, 64)
    boxes = [clap(*crop)] if crop else []
    boxes += [box(b"irot", bytes([quarters]))] + ([] if mirror is None else [box(b"imir", bytes([mirror]))])
    data, cropped = with_properties(PLAIN[kind], *boxes), SQUARES[top : top + height, left : left + width]
    shown = np.rot90(cropped, quarters) if mirror is None else np.flip(np.rot90(cropped, quarters), mirror)
    assert_shows(data, shown)
    # A region mask follows its image by this number.
    assert np.array_equal(turn(Image.fromarray(cropped), open_image(data).decode()[1]), shown)


@pytest.mark.parametrize("kind", PLAIN)
def test_a_browser_gets_the_cropped_picture_as_jpeg(kind):
    media_type, content = for_a_browser(with_properties(PLAIN[kind], clap(16, 0, 48, 32), box(b"irot", b"\1")))
    assert (media_type, Image.open(io.BytesIO(content)).size) == ("image/jpeg", (32, 48))


@pytest.mark.parametrize("kind", PLAIN)
def test_the_general_brand_is_known_by_content(kind, tmp_path):
    data = PLAIN[kind][:8] + b"mif1" + PLAIN[kind][12:]
    (tmp_path / "upload").write_bytes(data)
    assert_shows(*find_images(tmp_path), SQUARES)


@pytest.mark.parametrize("boxes", [(), (clap(0, 0, 8, 8),)])
def test_a_crop_cannot_hide_an_oversized_picture(boxes):
    data = with_properties(FILES["plain"], *boxes)
    huge = data.replace(b"ispe" + struct.pack(">3I", 0, 96, 64), b"ispe" + struct.pack(">3I", 0, 12_000, 12_000))
    with pytest.raises(InvalidInputError, match="100 megapixels"):
        open_image(huge)


def test_a_lossless_one_can_be_a_mask():
    assert np.array_equal(open_region_mask(FILES["mask"], [], upright=False).labels.decode()[0], COLUMN)


@pytest.mark.parametrize("kept", [0.02, 0.2, 0.5, 0.9])
@pytest.mark.parametrize("name", ["plain", "phone"])
def test_a_truncated_file_is_refused(name, kept):
    with pytest.raises(InvalidInputError, match="truncated"):
        seen(FILES[name][: int(len(FILES[name]) * kept)])


@pytest.mark.parametrize("kind", PLAIN)
def test_damaged_boxes_decode_or_are_refused(kind):
    rng, whole, refused = np.random.default_rng(0), with_properties(PLAIN[kind], clap(16, 0, 48, 32)), 0
    for _ in range(200):
        data = bytearray(whole)
        data[rng.integers(whole.index(b"mdat"))] = rng.integers(256)
        try:
            assert open_image(data).pixels > 10**6 or seen(data).size
        except InvalidInputError:
            refused += 1
    assert 0 < refused < 200
