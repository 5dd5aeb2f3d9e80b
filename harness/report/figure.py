"""Matplotlib figures and pixels as `data:` addresses, so that a page needs no other file.

Figures hold numbers and fixed words alone. Names come from users, so the page sets those.
"""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ..siblings import reference as ref

INK, MUTED, RULE = "#1c2430", "#5a6675", "#dde2e8"
PIXELS_PER_INCH = 96
THUMBNAIL = (128, 128)
STYLE: dict[str, Any] = {
    "axes.edgecolor": RULE,
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#eef1f4",
    "svg.hashsalt": "gradparity",  # the same report gives the same bytes
    "text.parse_math": False,
    "xtick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.color": RULE,
    "ytick.labelcolor": MUTED,
}


class Drawing(NamedTuple):
    address: str
    width: int  # in CSS pixels


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """A figure of this size in inches. The user's settings are set aside, and then put back."""
    with matplotlib.style.context(["default", STYLE]), np.errstate(all="ignore"):
        yield Figure((width, height))


def drawing(figure: Figure) -> Drawing:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return Drawing(address("svg+xml", file), round(figure.get_figwidth() * PIXELS_PER_INCH))


def thumbnails(images: list[ref.Array]) -> list[str]:
    """Images of [channel, height, width]. Any that are not bytes share one scale of brightness."""
    low, high = min(float(i.min()) for i in images), max(float(i.max()) for i in images)
    addresses = []
    for pixels in images:
        if pixels.dtype != np.uint8:
            pixels = np.rint((pixels - low) / (high - low or 1) * 255).astype(np.uint8)
        image = Image.fromarray(np.moveaxis(pixels, 0, -1) if len(pixels) == 3 else pixels[0])
        image.thumbnail(THUMBNAIL)
        image.save(file := io.BytesIO(), "PNG")
        addresses.append(address("png", file))
    return addresses


def address(form: str, file: io.BytesIO) -> str:
    return f"data:image/{form};base64,{base64.b64encode(file.getvalue()).decode()}"
