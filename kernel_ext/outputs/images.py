"""Making a picture one that every vendor accepts, or saying why it is left out."""

import base64
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_ext.outputs.image_headers import header_of
from kernel_ext.values.messages import Image

if TYPE_CHECKING:
    import PIL.Image

PIXELS = 800
# Claude's limits are the tightest. It takes 8,000 pixels, but only 2,000 once a request has over
# 20 images, which any conversation can come to. Its 5 MB count the base64.
_MOST_PIXELS = 2000
_MOST_BYTES = 5_000_000 * 3 // 4
_LARGEST_UNSCALED = 2**20
_LARGEST_FILE = 32 * 2**20
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_UNREADABLE = "is damaged, or of a type that models do not take, such as SVG."
_NOTICE = re.compile(r"^\[(An image was not sent to the model: it .{1,200})\]$", re.M)


class Unsendable(Exception):
    """A picture is left out. The message says why, and is worded to follow "it"."""

    @property
    def notice(self) -> str:
        """The line that stands for the picture in a result's text."""
        return f"[An image was not sent to the model: it {self}]"


def notices(text: str) -> list[str]:
    """What a result's text says of pictures that were left out, to be told to the user too."""
    return list(dict.fromkeys(_NOTICE.findall(text)))


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_picture(path: Path, pixels: int) -> Image:
    """Read a picture's file and shrink it, or raise `Unsendable`."""
    if path.stat().st_size > _LARGEST_FILE:
        raise Unsendable(f"is over the limit of {_LARGEST_FILE >> 20} MB for an image.")
    return shrink(path.read_bytes(), pixels)


def shrink_last(
    encoded: Iterable[str], pixels: int, most: int
) -> tuple[tuple[Image, ...], list[str]]:
    """Shrink the last few of these base64 pictures, and give notices for any that are left out.

    A later one tends to be the corrected one.
    """
    given, images, problems = list(encoded), [], []
    if len(given) > most:
        problems.append(Unsendable(f"is among {len(given)}, and only the last {most} are sent."))
    for data in given[-most:]:
        try:
            images.append(shrink(_decoded(data), pixels))
        except Unsendable as error:
            problems.append(error)
    return tuple(images), [problem.notice for problem in problems]


def shrink(picture: bytes, pixels: int) -> Image:
    """Fit a picture in a square of `pixels`, or raise `Unsendable`. Its bytes tell its type."""
    try:
        picture, media_type = _scaled(picture, min(pixels, _MOST_PIXELS))
    except ImportError:
        media_type = _type_if_small(picture)
    except Exception as error:  # Pillow's decoders share no base class for a damaged file
        is_huge = type(error).__name__.startswith("DecompressionBomb")
        raise Unsendable("has too many pixels to open." if is_huge else _UNREADABLE) from None
    return Image(media_type, base64.b64encode(picture).decode())


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data.rpartition(",")[2])  # some tools give a data: URL
    except ValueError:
        raise Unsendable(_UNREADABLE) from None


def _type_if_small(picture: bytes) -> str:
    header = header_of(picture)
    if header is None:
        raise Unsendable("is damaged, or is not PNG, JPEG, GIF or WebP.")
    if len(picture) > _LARGEST_UNSCALED or max(header.width, header.height) > _MOST_PIXELS:
        raise Unsendable(
            f"has {header.width}×{header.height} pixels in {len(picture):,} bytes, and cannot be "
            "scaled down without Pillow: pip install pillow."
        )
    return header.media_type


def _is_plain(picture: "PIL.Image.Image") -> bool:
    """Whether it is an opaque, still PNG with no notes in it, as a plotting library makes them."""
    if picture.format != "PNG" or picture.mode not in ("RGB", "RGBA"):
        return False
    is_opaque = picture.convert("RGBA").getchannel("A").getextrema() == (255, 255)
    return is_opaque and picture.info.keys() <= {"Software", "dpi"}


def _scaled(picture: bytes, pixels: int) -> tuple[bytes, str]:
    import PIL.Image
    import PIL.ImageOps

    with PIL.Image.open(io.BytesIO(picture), formats=_FORMATS) as source:
        kind = "jpeg" if source.format in ("JPEG", "MPO") else "png"
        if max(source.size) <= pixels and len(picture) <= _MOST_BYTES and _is_plain(source):
            return (
                picture,
                "image/png",
            )  # the very bytes that the user sees, so they are stored once
        small: PIL.Image.Image = source
        if source.mode.startswith("I;16"):  # converting would clip nearly all of it to white
            small = source.convert("I").point(lambda level: level / 256).convert("L")
        small.thumbnail((pixels, pixels))
        PIL.ImageOps.exif_transpose(small, in_place=True)
        # Some vendors draw transparency as black, which hides a plot's axes.
        paper = PIL.Image.new("RGBA", small.size, "white")
        paper.alpha_composite(small.convert("RGBA"))
    flat = paper.convert("RGB")
    flat.save(scaled := io.BytesIO(), kind)
    if scaled.tell() > _MOST_BYTES:  # at `_MOST_PIXELS`, even noise fits as a JPEG
        flat.save(scaled := io.BytesIO(), kind := "jpeg")
    return scaled.getvalue(), f"image/{kind}"
