"""Image files to upright 8-bit pictures, and back."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from brittle.errors import BrittleError, gist

MOST_PIXELS = 300_000_000  # phone cameras reach 200 million
# Pillow cannot read the last few without a plugin. They are listed so that they are reported,
# not passed over as stray files.
ENDINGS = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp",
    ".dib", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".tga", ".qoi",
    ".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm",
})  # fmt: skip
# A PNG text key: the file is already what the model sees, so it is not resized or cropped again.
MODEL_INPUT = "brittle-model-input"


class UnreadableImage(BrittleError):
    pass


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """Pillow's limit is global, and lower than what some cameras produce."""
    theirs = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # about metadata that we do not use
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


@contextmanager
def _opened(path: Path | io.BytesIO) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                size = f"{image.width} × {image.height}"
                raise ValueError(f"{size} is over the limit of {MOST_PIXELS:,} pixels")
            yield image
    except UnidentifiedImageError:
        raise UnreadableImage(f"{path} is not in an image format that can be read") from None
    except Exception as error:  # decoders raise all kinds
        raise UnreadableImage(f"{path} cannot be read ({gist(error)})") from None


def inspect(path: Path, *, fully: bool = False) -> str:
    """A digest of the file, after the cheapest check that it is a whole image."""
    with _opened(path) as image:
        content = path.read_bytes()
        ending = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}.get(image.format or "")
        if fully or image.mode in ("I", "F") or not (ending and content.endswith(ending)):
            _eight_bit(image)
        elif image.format == "PNG":
            image.verify()
    return digest(content)


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def decode(path: Path | io.BytesIO, at_least: int | None = None) -> Image.Image:
    """The first frame as L or RGB. With `at_least`, a JPEG may be decoded at a reduced size."""
    with _opened(path) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        return _eight_bit(image)


def _eight_bit(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith(("I", "F")):
        values, full = np.asarray(image), 1.0 if image.mode == "F" else 65535.0
        if not 0 <= values.min() <= values.max() <= full:
            raise ValueError(
                f"its values run from {values.min()} to {values.max()}, not 0 to {full}"
            )
        return Image.fromarray((values * np.float32(255 / full)).round().astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert(mode)
    return image if image.mode == mode else image.convert(mode)


def to_picture(levels: Tensor) -> Image.Image:
    """From [channels, height, width] values between 0 and 255."""
    return Image.fromarray(levels.round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy())


def encode_png(levels: Tensor, *, is_model_input: bool = False) -> bytes:
    info, buffer = PngInfo(), io.BytesIO()
    if is_model_input:
        info.add_text(MODEL_INPUT, "Already at the model's input size: do not resize or crop.")
    to_picture(levels).save(buffer, "PNG", pnginfo=info)
    return buffer.getvalue()
