"""A folder in the article's layout: `images/N.png` or `.jpg` from 0, and `labels.txt`."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .labelled import DataError, Labelled

BUILT_IN = Path(__file__).parent
SUFFIXES = (".png", ".jpg", ".jpeg")
MAX_BYTES = 1_000_000_000  # of all the images, once decoded


def read_folder(
    folder: Path = BUILT_IN, count: int | None = None, colour: bool = False
) -> Labelled:
    """The first `count` images, or all, and their labels. Images are made grey unless `colour`."""
    if not folder.is_dir():
        raise DataError(folder, "no such folder")
    labels = read_labels(folder / "labels.txt")[:count]
    paths = numbered_images(folder / "images")
    for n in range(len(labels)):
        if n not in paths:
            hint = "; images are numbered from 0" * (n == 0)
            raise DataError(folder / "images" / f"{n}.png", f"no such image (nor {n}.jpg){hint}")
    if count != len(labels) and (extra := [n for n in sorted(paths) if n >= len(labels)]):
        raise DataError(paths[extra[0]], "labels.txt has no label for this image")
    images = []
    for n in range(len(labels)):
        images.append(read_image(paths[n], colour))
        if (size := images[0].size * len(labels)) > MAX_BYTES:
            cause = f"its images would take {size:,} bytes, over the limit of {MAX_BYTES:,}"
            raise DataError(folder, cause)
        if images[n].shape != images[0].shape:
            this, first = (f"{images[i].shape[2]}x{images[i].shape[1]}" for i in (n, 0))
            raise DataError(paths[n], f"it is {this} pixels, but {paths[0].name} is {first}")
    return np.stack(images), np.array(labels)


def folder_files(folder: Path) -> list[Path]:
    """The labels' file, then the images."""
    return [folder / "labels.txt", *numbered_images(folder / "images").values()]


def read_labels(path: Path) -> list[int]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise DataError(path, error) from None
    except UnicodeDecodeError:
        raise DataError(path, "it is not UTF-8 text; save it as UTF-8") from None
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not (line.isdecimal() and len(line) < 10):
            raise DataError(path, f"line {number}: expected one whole number, not {line[:40]!r}")
    if labels := [int(line) for line in lines if line.strip()]:
        return labels
    raise DataError(path, "it holds no labels")


def numbered_images(folder: Path) -> dict[int, Path]:
    paths: dict[int, Path] = {}
    for path in sorted(folder.glob("*")):
        numbered = path.stem.isdecimal() and path.suffix.lower() in SUFFIXES
        if numbered and (twin := paths.setdefault(int(path.stem), path)) != path:
            raise DataError(path, f"{twin.name} has the same number; keep one of them")
    return paths


def read_image(path: Path, colour: bool) -> NDArray[np.uint8]:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except UnidentifiedImageError:
        raise DataError(path, "it is empty, damaged or not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(path, error) from None
    if image.mode.startswith(("I", "F")):
        raise DataError(path, "it has more than 8 bits for each pixel")
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise DataError(path, "it has transparent pixels, which have no one value; flatten it")
    return np.atleast_3d(np.asarray(image.convert("RGB" if colour else "L"))).transpose(2, 0, 1)
