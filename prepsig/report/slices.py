"""Six slices through a brain, with outlines or regions on them, as one WebP image."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image as Picture
from PIL import ImageColor, ImageDraw

from prepsig.anatomy.sampling import points_of, thinned
from prepsig.arrays import Bools, Floats, Ints
from prepsig.imaging.image import Image, zero_filled

_TILE = 300
_SHAPE = 2 * _TILE, 3 * _TILE
# The axis across each slice, and how far along the brain it lies.
_CUTS = ((2, 0.22), (2, 0.5), (2, 0.75), (1, 0.25), (1, 0.55), (0, 0.58))


def slice_points(brain: Image) -> Floats:
    """The world position of every pixel, (3, n), for slices through where ``brain`` is over 0.5."""
    coarse = thinned(brain, 3)
    inside = coarse.data > 0.5
    points = points_of(inside if inside.any() else ~inside, coarse.affine)
    low, high = np.percentile(points, [0.2, 99.8], axis=1)
    offsets = np.linspace(-0.6, 0.6, _TILE) * max(*(high - low), *brain.voxel_mm)
    tiles = np.empty((len(_CUTS), 3, _TILE, _TILE), np.float32)
    for tile, (axis, share) in zip(tiles, _CUTS, strict=True):
        right, up = (other for other in range(3) if other != axis)
        tile[:] = (low + high)[:, None, None] / 2
        tile[axis] = low[axis] + share * (high - low)[axis]
        tile[right] += offsets
        tile[up] -= offsets[:, None]
    return np.block([[*tiles[:3]], [*tiles[3:]]]).reshape(3, -1)


def _edges(regions: Bools | Ints) -> Bools:
    edges = np.zeros(_SHAPE, bool)
    edges[1:] = regions[1:] != regions[:-1]
    edges[:, 1:] |= regions[:, 1:] != regions[:, :-1]
    edges[::_TILE] = edges[:, ::_TILE] = False
    edges[1:, 1:] |= edges[:-1, :-1]  # WebP keeps colour at half the resolution
    return edges


def overlay(values: Floats, regions: Bools | Ints, colours: Sequence[str], fill: bool) -> bytes:
    """``values`` in grey, under the outline of ``regions``, or with region n in colour n − 1."""
    values, regions = zero_filled(values).reshape(_SHAPE), regions.reshape(_SHAPE)
    white = np.percentile(values[values > 0], 99.5) if (values > 0).any() else 1
    pixels = np.repeat(255 * np.clip(values / white, 0, 1)[..., None], 3, axis=2)
    palette = np.array([ImageColor.getrgb(colour) for colour in colours])
    if fill:
        inside = regions > 0
        pixels[inside] = 0.45 * pixels[inside] + 0.55 * palette[regions[inside] - 1]
    else:
        pixels[_edges(regions)] = palette[0]
    picture, buffer = Picture.fromarray(pixels.astype(np.uint8)), BytesIO()
    for x, side in ((4, "L"), (_TILE - 22, "R")):
        ImageDraw.Draw(picture).text((x, 2), side, "white", font_size=24)
    picture.save(buffer, "WEBP", quality=55, method=2)
    return buffer.getvalue()
