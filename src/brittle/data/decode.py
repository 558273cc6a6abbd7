"""Image files to upright pictures, and back."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pi_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from brittle.data.bands import fourth_band
from brittle.data.depth import is_deep, read_deep
from brittle.errors import BrittleError, gist

MOST_PIXELS = 300_000_000  # phone cameras reach 200 million
# Pillow cannot read the last few without a plugin. They are listed so that they are reported,
# not passed over as stray files.
ENDINGS = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp",
    ".dib", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".tga", ".qoi",
    ".heic", ".heif", ".hif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm",
})  # fmt: skip
# A PNG text key: the file is already what the model sees, so it is not resized or cropped again.
MODEL_INPUT = "brittle-model-input"

# 8 bits as L or RGB, or more as float [channels, height, width] from 0 to 1.
Picture = Image.Image | Tensor

# It turns a photograph as its container says and resets the EXIF tag, so that none turns twice.
pi_heif.register_heif_opener()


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


def inspect(path: Path, *, fully: bool = False) -> tuple[str, str | None]:
    """After the cheapest check that the file is a whole image: its digest, and any remark."""
    with _opened(path) as image:
        content, remark = path.read_bytes(), None
        ending = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}.get(image.format or "")
        if is_deep(image):
            remark = read_deep(image, content)[1]
        elif fully or image.mode == "RGBA" or not (ending and content.endswith(ending)):
            remark = _eight_bit(image)[1]
        elif image.format == "PNG":
            image.verify()
    return digest(content), remark


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def read_picture(path: Path | io.BytesIO, at_least: int | None = None) -> Picture:
    """The first frame, at its full depth. With `at_least`, a JPEG may come at a reduced size."""
    with _opened(path) as image:
        if is_deep(image):
            content = path.read_bytes() if isinstance(path, Path) else path.getvalue()
            return read_deep(image, content)[0]
        if at_least:
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        return _eight_bit(image)[0]


def decode(path: Path | io.BytesIO) -> Image.Image:
    """The first frame as 8-bit L or RGB."""
    picture = read_picture(path)
    return to_picture(picture * 255) if isinstance(picture, Tensor) else picture


def _eight_bit(image: Image.Image) -> tuple[Image.Image, str | None]:
    image.load()
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        return converted or image, None
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    band = np.asarray(image.getchannel("A")) if image.mode == "RGBA" else None
    is_measurement, remark = fourth_band(image, band)
    if image.has_transparency_data and not is_measurement:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert(mode), remark
    return image if image.mode == mode else image.convert(mode), remark


def to_picture(levels: Tensor) -> Image.Image:
    """From [channels, height, width] values between 0 and 255."""
    return Image.fromarray(levels.round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy())


def encode_png(levels: Tensor, *, is_model_input: bool = False) -> bytes:
    info, buffer = PngInfo(), io.BytesIO()
    if is_model_input:
        info.add_text(MODEL_INPUT, "Already at the model's input size: do not resize or crop.")
    to_picture(levels).save(buffer, "PNG", pnginfo=info)
    return buffer.getvalue()


def fits_a_file(shape: tuple[int, ...]) -> bool:
    """Whether a model's input of this shape is a grey or a colour picture."""
    return len(shape) == 3 and shape[0] in (1, 3)
