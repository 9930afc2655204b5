"""PNG and JPEG files and folders of them, against Pillow."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import heddle
from heddle.data import ImageFolder, Loader, decode_image, read_image


def encoded(mode="RGB", kind="PNG", **options):
    noise = np.random.default_rng(0).integers(0, 256, (21, 35, 4), np.uint8)
    image = Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (35, 21), noise.tobytes())
    file = io.BytesIO()
    image.convert(mode).save(file, kind, **options)
    return file.getvalue()


def by_pillow(data, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB").convert(mode)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *((mode, "PNG", {}) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]),
        ("P", "PNG", {"bits": 2}),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
        *((mode, "JPEG", {}) for mode in ["L", "RGB", "CMYK"]),
        ("RGB", "JPEG", {"progressive": True, "subsampling": 0}),
    ],
)
def test_pixels_match_pillow(mode, kind, options):
    data = encoded(mode, kind, **options)
    np.testing.assert_array_equal(decode_image(data).numpy(), by_pillow(data))
    blob = heddle.tensor(np.frombuffer(data, np.uint8))
    np.testing.assert_array_equal(decode_image(blob, channels=1).numpy(), by_pillow(data, "L"))


def test_sixteen_bits_keep_their_high_byte():
    file = io.BytesIO()
    Image.fromarray(np.array([[0x00FF, 0x1234, 0xFFFF]], np.uint16)).save(file, "PNG")
    assert decode_image(file.getvalue(), channels=1).tolist() == [[[0, 0x12, 0xFF]]]
    for held in (bytearray(file.getvalue()), np.frombuffer(file.getvalue(), np.uint8)):
        assert decode_image(held, channels=1).tolist() == [[[0, 0x12, 0xFF]]]


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright(kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif.update({0x10F: "maker", 0x112: orientation})
    data = encoded(kind=kind, exif=exif)
    np.testing.assert_array_equal(decode_image(data).numpy(), by_pillow(data))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_cut_and_oversized_images_are_refused(kind):
    data = encoded(kind=kind)
    for length in range(0, len(data) - 2, 13):
        with pytest.raises(ValueError, match="decode_image: the"):
            decode_image(data[:length])
    assert decode_image(data, max_pixels=35 * 21).shape == (3, 21, 35)
    with pytest.raises(ValueError, match="35 by 21 pixels are more than max_pixels"):
        decode_image(data, max_pixels=35 * 21 - 1)


def fill(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def test_a_folder_passes_over_stray_files(tmp_path):
    images = {"cat/a.png": encoded("L"), "cat/more/b.JPG": encoded(), "é/c.jpeg": encoded("1")}
    strays = [".DS_Store", "cat/._a.png", "cat/Thumbs.db", "__MACOSX/a.png", ".git/a.png", "a.txt"]
    dataset = ImageFolder(fill(tmp_path, images | dict.fromkeys(strays, b"?")))
    assert dataset.classes == ["cat", "é"]
    (batch,) = Loader(dataset, 8, num_workers=2)
    assert batch["label"].tolist() == [0, 0, 1]
    np.testing.assert_array_equal(batch["image"].numpy(), list(map(by_pillow, images.values())))
    assert read_image(tmp_path / "cat/a.png").tolist() == dataset[0]["image"].tolist()
    relabelled = ImageFolder(tmp_path, classes=["é", "bird", "cat"])
    assert [sample["label"] for sample in relabelled] == [0, 2, 2]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["a.png"], {}, "no subfolders of images"),
        (["cat/a.png", "dog/notes.txt"], {}, "dog: the class has no PNG or JPEG"),
        (["cat/a.png", "cat/b.HEIC"], {}, "b.HEIC: only PNG and JPEG"),
        (["cat/a.png", "dog/b.png"], {"classes": ["cat"]}, "'dog' is not among the classes"),
        (["cat/a.png"], {}, r"sample 0 \(.*cat/a.png\).*neither PNG nor JPEG"),
        (["cat/a.png"], {"channels": 4}, "must be 1 or 3"),
    ],
)
def test_a_folder_in_doubt_is_refused(tmp_path, files, options, message):
    with pytest.raises(ValueError, match=message):
        list(Loader(ImageFolder(fill(tmp_path, dict.fromkeys(files, b"<html>")), **options)))


def test_links_are_followed_but_not_in_circles(tmp_path):
    fill(tmp_path, {"cat/a.png": encoded()})
    (tmp_path / "dog").symlink_to("cat")
    assert len(ImageFolder(tmp_path)) == 2
    (tmp_path / "cat/up").symlink_to("..")
    with pytest.raises(ValueError, match="leads back"):
        ImageFolder(tmp_path)
    (tmp_path / "away").symlink_to("absent")
    with pytest.raises(OSError, match="leads nowhere"):
        ImageFolder(tmp_path)
