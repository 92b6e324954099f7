"""Compute a digest and a fingerprint of each record's picture, however that is stored."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image.fingerprint import FINGERPRINT, Spectra, fingerprints_of, spectra_of
from caffedb._image.header import pending_orientation
from caffedb._image.orientation import upright
from caffedb._loading.fetch import fetch, read_one
from caffedb._util.checks import Progress
from caffedb._util.threads import ordered_map, usable_cores
from caffedb._util.wording import option
from caffedb.errors import DataError

_CHUNK_BYTES, _THREADED_RAW_BYTES = 1 << 20, 8 << 20
_MOST_STACKED_VALUES = 1 << 16


@dataclass(frozen=True)
class Digests:
    words: Array
    """Each record's digest of 128 bits, as N x 2 uint64."""
    sizes: set[Shape]
    """The heights and widths that occur."""
    fingerprints: Array
    """Each record's fingerprint. The array is empty unless near copies are sought."""

    def first_duplicates(self, other: "Digests | None" = None) -> Indices:
        """Return where each record's picture first occurs earlier, or in `other`, or else -1."""
        ours, theirs = self.words, (other or self).words
        if not len(theirs):
            return np.full(len(ours), -1, np.int64)
        order = np.argsort(theirs[:, 0], kind="stable")
        # Looking them up in their sorted order keeps the search in the processor's cache.
        queries = order if other is None else np.argsort(ours[:, 0])
        sorted_words = theirs[order, 0]
        places = np.searchsorted(sorted_words, sorted_words if other is None else ours[queries, 0])
        del sorted_words
        twins = np.empty(len(ours), np.int64)
        twins[queries] = order.take(places, mode="clip")
        del order, queries, places
        for word in (0, 1):
            twins[theirs[twins, word] != ours[:, word]] = -1
        if other is None:
            twins[twins == np.arange(len(ours))] = -1
        return twins


def compute_digests(
    data: Dataset, progress: Progress | None = None, *, flips: bool = False, near: bool = False
) -> Digests:
    """Digest the upright pictures. A known channel order is made BGR, or with `flips` RGB."""
    schema = replace(data.schema, channel_order=data.schema.channel_order or "bgr")
    data = Dataset(data.records, schema, asked_order="rgb" if flips else "bgr").fully_checked()
    words, sizes, done = np.empty((len(data), 2), np.uint64), set(), 0
    fingerprints = np.empty(len(data) if near else 0, FINGERPRINT)
    threads = 0 if data.records.has_small_records else usable_cores()
    size = _THREADED_RAW_BYTES if threads and not data.records.is_encoded else _CHUNK_BYTES
    chunks = data.records.chunks(size)
    with closing(ordered_map(partial(_digest_chunk, data, near), chunks, threads)) as results:
        for digests, chunk_sizes, spectra in results:
            start, done = done, done + len(digests)
            words[start:done] = np.frombuffer(b"".join(digests), np.uint64).reshape(-1, 2)
            sizes |= chunk_sizes
            if spectra:
                fingerprints[start:done] = fingerprints_of(spectra)
            if progress:
                progress(done, len(data))
    return Digests(words, sizes, fingerprints)


def check_comparable(*pair: Dataset) -> None:
    """Raise if only one of two channel orders is known. Two unknown ones are compared as stored."""
    if any(data.has_colour and (data.schema.channel_order or data.has_files) for data in pair):
        for data in pair:
            data.check_order("bgr")


def check_near(*searched: tuple[Dataset, Digests]) -> None:
    """Raise unless fingerprints can find the near copies among these datasets."""
    for data, digests in searched:
        if (1, 1) in digests.sizes:
            raise DataError(
                f"{data.name} holds vectors, which are no pictures; leave out "
                f"{option('near', True)}"
            )
    grays = np.concatenate([digests.fingerprints["is_gray"] for _, digests in searched])
    if grays.any() and not grays.all():  # Red is made a lighter gray than blue.
        for data, _ in searched:
            data.check_order("bgr")


def _digest_chunk(
    data: Dataset, near: bool, positions: Indices
) -> tuple[list[bytes], set[Shape], list[Spectra]]:
    data.records.check(positions)
    block = fetch(data, positions).block(range(len(positions)))
    data.records.check(positions)
    if block is None:
        images = [_read_upright(data, position) for position in positions.tolist()]
        runs = groupby(images if near else (), _stack_key)
        spectra = [spectra_of(np.stack(list(run))) for _, run in runs]
        return list(map(_digest, images)), {image.shape[1:] for image in images}, spectra
    rows = block.reshape(len(block), -1)
    digests = list(map(partial(xxh3_128_digest, seed=_seed(block.shape[1:], block)), rows))
    for row in np.flatnonzero(_may_be_simpler(block)).tolist():
        digests[row] = _digest(block[row])
    return digests, {block.shape[2:]}, [spectra_of(block)] if near else []


def _stack_key(image: Array) -> object:
    """Return a key that is equal for images that are worth transforming together."""
    return (image.shape, image.dtype) if image.size <= _MOST_STACKED_VALUES else id(image)


def _read_upright(data: Dataset, position: int) -> Array:
    try:
        image, datum = read_one(data, position)[0], data.records.datum(position)
    except DataError as error:
        raise DataError(f"{error}; `caffedb copy --skip-bad` leaves it out") from None
    if not datum.encoded:
        return image
    if len(image) == 4 and (image[3] == 255).all():
        image = image[:3]
    if (orientation := pending_orientation(datum.data)) != 1:
        return upright(image.transpose(1, 2, 0), orientation).transpose(2, 0, 1)
    return image


def _may_be_simpler(block: Array) -> Array:
    """Return which images `_digest` might reduce to gray or to bytes, judging by a few pixels."""
    if block.dtype != np.uint8:
        return np.ones(len(block), bool)
    if block.shape[1] != 3:
        return np.zeros(len(block), bool)
    sample = block[:, :, ::8, ::8]
    are_gray: Array = (sample[:, :1] == sample[:, 1:]).all(axis=(1, 2, 3))
    return are_gray


def _digest(image: Array) -> bytes:
    """Digest an image, taking three equal channels as gray, and whole floats as bytes."""
    if len(image) == 3 and (image[:1] == image[1:]).all():
        image = image[:1]
    if image.dtype != np.uint8:
        with np.errstate(invalid="ignore"):
            narrow = image.astype(np.uint8)
        image = narrow if (narrow == image).all() else image + np.float32(0)  # -0 becomes 0.
    return xxh3_128_digest(np.ascontiguousarray(image).data, seed=_seed(image.shape, image))


def _seed(shape: Shape, array: Array) -> int:
    return xxh3_64_intdigest(repr((shape, array.itemsize)).encode())
