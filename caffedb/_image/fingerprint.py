"""Make fingerprints that copies of a picture share, and search for similar ones.

A fingerprint is the lowest frequencies of the picture's cosine transform, as in a perceptual hash.
It keeps their values and not only their signs, which tells apart things of one outline, such as
two shirts. Resizing and compression hardly change them, and a mirror only negates the odd ones.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Indices

_HIGHEST_FREQUENCY, _FEWEST_ROWS = 10, 64
_DOWN, _ACROSS = np.array(
    [
        (down, across)
        for parity in (0, 1)
        for down in range(_HIGHEST_FREQUENCY + 1)
        for across in range(parity, _HIGHEST_FREQUENCY + 1, 2)
        if down**2 + across**2 <= _HIGHEST_FREQUENCY**2
    ]
).T
_FIRST_ODD = int(np.argmax(_ACROSS % 2))
# Photos fade with the frequency, so without this a bright sky would decide everything.
_WEIGHTS = np.hypot(_DOWN, _ACROSS)

FINGERPRINT = np.dtype(
    [
        ("pattern", np.int8, len(_WEIGHTS)),  # Its direction. The contrast is its length.
        ("contrast", np.float32),
        ("brightness", np.float32),
        ("grain", np.float16),  # How much of its squared contrast may be aliasing.
        ("is_gray", np.bool_),
        ("colour", np.float16, 8),  # A few even frequencies, as shares of brightness and contrast.
    ]
)

# These are set so that under 1% of Fashion-MNIST's garments pass for copies. The benchmark's part
# `near` shows what a change does. The second of each is between a gray picture and a coloured one,
# since programs weigh the colours in different ways.
_LEAST_SIMILARITY = 0.9865, 0.96
_BRIGHTNESS_SLACK = 0.01, 0.15
_BRIGHTNESS_WEIGHT = 6
_GRAIN_WEIGHT, _LEAST_WITH_GRAIN, _MOST_GRAINY_PIXELS = 1.5, 0.9, 128 * 128
_FLAT = 1e-3
"""Below this share of its brightness, a picture's contrast counts for little."""
_GRAY = 1e-4
"""Rounding leaves less colour than this in three equal channels."""
_COLOUR_SLACK, _COLOUR_NOISE = 0.25, 0.02
"""By how much colours may differ: as a share of their strength, and besides that."""

_ORDERINGS, _KEY_BITS = 8, 64
_BLOCK, _MARGIN, _MOST_ASKED = 128, 32, 512
_KEYED_AT_ONCE = 4096


class Spectra(NamedTuple):
    """Spectra hold all that a fingerprint takes from the pixels of some images."""

    frequencies: Array
    """The frequencies of the brightness, and of two colour signals."""
    noise: Array
    """What aliasing may have added to each frequency."""


def spectra_of(images: Array) -> Spectra:
    """Return the spectra of NCHW images."""
    count, channels, height, width = images.shape
    if images.dtype != np.uint8:
        images = np.nan_to_num(images, posinf=0, neginf=0).clip(-1e30, 1e30)
    spectra = _transform_columns(images) @ _cosines(width).T
    mixed = _colour_matrix(channels) @ spectra.reshape(count, channels, -1)
    noise = np.zeros(count)
    if height * width <= _MOST_GRAINY_PIXELS and min(height, width) > 1:
        # Caffe's resize skips pixels, and so turns a photo's detail into even noise. A chessboard
        # pattern shows how much, since a small photo has little of that otherwise.
        plane = images[:, channels // 2].astype(np.float32)
        rows = plane[:, 1::2] - plane[:, :-1:2]
        squares = np.square(rows[..., 1::2] - rows[..., :-1:2], dtype=float)
        noise = np.sqrt(squares.mean(axis=(1, 2)) / (4 * height * width))
    return Spectra(mixed.reshape(count, 3, *spectra.shape[2:]), noise)


def _transform_columns(images: Array) -> Array:
    """Return each column's cosine transform. Summing rows of bytes first is much quicker."""
    count, channels, height, width = images.shape
    cosines, step = _cosines(height), min(height // _FEWEST_ROWS, 256)
    end = height - height % step if step > 1 and images.dtype == np.uint8 else 0
    result: Array = cosines[:, end:] @ images[:, :, end:].astype(np.float32, copy=False)
    if end:
        sums = images[:, :, :end].reshape(count, channels, -1, step, width).sum(3, dtype=np.uint16)
        means = cosines[:, :end].reshape(len(cosines), -1, step).mean(axis=2)
        result += means @ sums.astype(np.float32)
    return result


@lru_cache(1024)
def _cosines(side: int) -> Array:
    frequencies = np.arange(_HIGHEST_FREQUENCY + 1)[:, None]
    waves = np.cos(np.pi * frequencies * (np.arange(side) + 0.5) / side) / side
    waves[1:] *= np.sqrt(2)
    waves[side:] = 0
    # This undoes about the blur of a shrink to that side, which shows in a small picture.
    blur = np.sinc(np.minimum(frequencies / side, 1) / 2) ** 1.7
    cosines: Array = (waves / blur).astype(np.float32)
    return cosines


@cache
def _colour_matrix(channels: int) -> Array:
    """Return the weights of brightness and two colour signals. Three channels are BGR."""
    gray = [0.114, 0.587, 0.299] if channels == 3 else np.full(channels, 1 / channels)
    angles = 2 * np.pi * np.arange(channels) / channels
    colours = np.stack([np.cos(angles), np.sin(angles)]) * 2 / channels
    return np.vstack([gray, colours - colours.mean(axis=1, keepdims=True)]).astype(np.float32)


def fingerprints_of(parts: Sequence[Spectra]) -> Array:
    spectra, noise = map(np.concatenate, zip(*parts, strict=True))
    prints, brightness = np.empty(len(spectra), FINGERPRINT), spectra[:, 0, 0, 0]
    pattern = spectra[:, 0, _DOWN, _ACROSS] * _WEIGHTS
    pattern[:, 0] = _FLAT * np.abs(brightness) + 1e-30  # So blank pictures have one direction.
    contrast = np.linalg.norm(pattern, axis=1)
    colour = spectra[:, 1:, :2, :3:2].reshape(len(spectra), -1)
    prints["pattern"] = np.rint(pattern * (127 / np.abs(pattern).max(axis=1, keepdims=True)))
    prints["contrast"], prints["brightness"] = contrast, brightness
    prints["grain"] = np.square(noise * np.linalg.norm(_WEIGHTS) / contrast).clip(max=1)
    prints["colour"] = (colour / (np.abs(brightness) + contrast)[:, None]).clip(-1e3, 1e3)
    prints["is_gray"] = (np.abs(prints["colour"]) < _GRAY).all(axis=1)
    return prints


def similar(
    prints: Array, asked: Indices, known_prints: Array, known: Indices
) -> Iterator[tuple[Indices, Indices, Array]]:
    """Yield some positions of `asked` and of `known`, and how similar each pair of them is.

    That is 0 for those that are no copies, and for a record and itself. Pairs may be repeated.

    Both sets are sorted by a random key that similar pictures mostly share, and each picture is
    compared with a fixed number of neighbours. So the work grows with the number of pictures,
    however alike they are. A pair that one key parts, another brings together.
    """
    random, is_itself = np.random.RandomState(0), asked is known
    for _ in range(_ORDERINGS if len(asked) and len(known) else 0):
        directions = random.standard_normal((len(_WEIGHTS), _KEY_BITS)).astype(np.float32)
        neighbours, queries, starts = _sort_by_key(prints, asked, known_prints, known, directions)
        for block, (start, stop) in enumerate(pairwise(starts)):
            columns = neighbours[max(block * _BLOCK - _MARGIN, 0) : (block + 1) * _BLOCK + _MARGIN]
            for first in range(start, stop, _MOST_ASKED):
                rows = queries[first : min(first + _MOST_ASKED, stop)]
                ours, theirs = prints[rows], known_prints[columns]
                cosines = _cosines_between(ours, theirs)
                if is_itself:
                    cosines *= rows[:, None] != columns
                if (is_close := cosines.max(axis=1) >= _LEAST_WITH_GRAIN).any():
                    scores = _similarities(ours[is_close], theirs, cosines[is_close])
                    yield rows[is_close], columns, scores
        neighbours = queries = columns = rows = asked[:0]  # They would stay through the next sort.


def _sort_by_key(
    prints: Array, asked: Indices, known_prints: Array, known: Indices, directions: Array
) -> tuple[Indices, Indices, list[int]]:
    """Return `known` and `asked` in key order, and where the latter meets each block."""
    sample = known_prints[known[:: len(known) // _KEYED_AT_ONCE + 1]]
    middles = np.median(_projected(sample, directions), axis=0)

    def by_key(fingerprints: Array, positions: Indices) -> tuple[Array, Indices]:
        keys = np.empty(len(positions), np.uint64)
        for first in range(0, len(positions), _KEYED_AT_ONCE):
            rows = slice(first, first + _KEYED_AT_ONCE)
            bits = _projected(fingerprints[positions[rows]], directions) > middles
            keys[rows] = np.packbits(bits).view(">u8")
        order = np.argsort(keys, kind="stable")
        keys.sort()
        return keys, positions[order]

    keys, neighbours = by_key(known_prints, known)
    query_keys, queries = (keys, neighbours) if asked is known else by_key(prints, asked)
    starts = np.searchsorted(query_keys, keys[_BLOCK - 1 : -1 : _BLOCK], side="right")
    return neighbours, queries, [0, *starts.tolist(), len(queries)]


def _directions(prints: Array) -> tuple[Array, Array]:
    """Return the even and the odd part of each pattern, which together have the length 1."""
    patterns = prints["pattern"].astype(np.float32)
    patterns /= np.sqrt(np.einsum("ij,ij->i", patterns, patterns))[:, None]
    return patterns[:, :_FIRST_ODD], patterns[:, _FIRST_ODD:]


def _projected(prints: Array, directions: Array) -> Array:
    """Project the patterns onto the directions, alike for a picture and its mirror image."""
    even, odd = _directions(prints)
    result: Array = even @ directions[:_FIRST_ODD] + np.abs(odd @ directions[_FIRST_ODD:])
    return result


def _cosines_between(ours: Array, theirs: Array) -> Array:
    """Return the cosine of each pair of patterns, as they are or with one mirrored."""
    (even, odd), (other_even, other_odd) = _directions(ours), _directions(theirs)
    result: Array = even @ other_even.T + np.abs(odd @ other_odd.T)
    return result


def _similarities(ours: Array, theirs: Array, cosines: Array) -> Array:
    """Return 1 less each pair's squared difference, as a share of their squared contrasts."""
    is_gray = ours["is_gray"][:, None]
    is_mixed = is_gray != theirs["is_gray"]
    least, slack = (
        np.where(is_mixed, np.float32(mixed), np.float32(alike))
        for alike, mixed in (_LEAST_SIMILARITY, _BRIGHTNESS_SLACK)
    )
    # Gray pictures, such as garments, letters or scans, are too alike to allow for aliasing.
    allows_grain = is_mixed | ~is_gray
    grain = ours["grain"].astype(np.float32)[:, None] + theirs["grain"].astype(np.float32)
    least = (least - _GRAIN_WEIGHT * grain * allows_grain).clip(_LEAST_WITH_GRAIN)
    contrast, level = ours["contrast"][:, None], ours["brightness"][:, None]
    scale = np.maximum(contrast, theirs["contrast"])
    a, b = contrast / scale, theirs["contrast"] / scale
    offset = np.abs(level - theirs["brightness"]) - slack * np.abs(level + theirs["brightness"]) / 2
    offset = _BRIGHTNESS_WEIGHT * offset.clip(0) / scale
    similarities = (2 * a * b * cosines - offset**2) / (a**2 + b**2)
    are_copies = (similarities >= least) & (is_mixed | _have_one_colour(ours, theirs))
    result: Array = similarities * are_copies
    return result


def _have_one_colour(ours: Array, theirs: Array) -> Array:
    """Return which pairs agree in colour, since a red shirt is no copy of a blue one."""
    colours, their_colours = ours["colour"].astype(np.float32), theirs["colour"].astype(np.float32)
    squares = np.square(colours).sum(axis=1)[:, None] + np.square(their_colours).sum(axis=1)
    result: Array = (
        squares - 2 * colours @ their_colours.T <= _COLOUR_SLACK**2 * squares + _COLOUR_NOISE**2
    )
    return result
