import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from sufficio.bundle.manifest import Preprocessing, Resize
from sufficio.inputs.framing import Frame
from sufficio.inputs.tensors import to_tensor

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
sides = st.integers(8, 120)


def cropping(short, size, **fields):
    resize = Resize(mode="short_side", size=(short, short))
    return Preprocessing(size=size, resize=resize, **({"mean": MEAN, "std": STD} | fields))


@given(
    sides,
    sides,
    st.integers(24, 50),
    st.sampled_from([(24, 24), (17, 24), (24, 61)]),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_the_tensor_is_torchvisions(height, width, short, size, interpolation):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    steps = [transforms.Resize(short, transforms.InterpolationMode(interpolation)), transforms.CenterCrop(size)]
    theirs = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])(picture)
    assert np.array_equal(to_tensor(picture, cropping(short, size, interpolation=interpolation)), theirs.numpy())


def test_bgr_takes_its_mean_in_rgb_order():
    caffe = Preprocessing(size=(1, 1), scale=1, mean=(1, 2, 3), std=(1, 1, 1), bgr=True)
    assert to_tensor(Image.new("RGB", (3, 3), (10, 20, 30)), caffe).ravel().tolist() == [27, 18, 9]


@given(sides, sides, st.integers(24, 50))
def test_labels_and_geometry_land_where_the_pixels_do(height, width, short):
    frame = Frame.plan((width, height), cropping(short, (24, 20)))
    rows, columns = np.mgrid[:height, :width].astype(np.uint8)
    box = frame.geometry(1)
    centres = box.crop_left + (np.arange(20) + 0.5) * box.crop_width / box.input_width
    assert np.abs(frame.sample(columns)[0] + 0.5 - centres).max() <= 0.501
    for plane in (rows, columns):
        assert np.abs(frame.sample(plane) - np.asarray(frame.apply(Image.fromarray(plane), "nearest"))).max() <= 1


@pytest.mark.parametrize("size", [(1, 65_535), (65_535, 1), (1, 1)])
def test_a_thin_strip_is_not_blown_up(size):
    tensor = to_tensor(Image.new("L", size, 255), cropping(256, (224, 224), mean=(0,), std=(1,)))
    assert tensor.shape == (1, 224, 224)
    assert (tensor == 1).all()
