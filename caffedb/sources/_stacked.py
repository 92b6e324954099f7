"""Images that are one NumPy array, in memory or mapped."""

from caffedb._arrays import Array, Indices, doubts_about
from caffedb._loading.order import as_indices
from caffedb._messages import located
from caffedb._rows import encode_block
from caffedb.sources._source import About, Block, Positions, Source


class StackedSource(Source):
    def __init__(self, images: Array, labels: Indices, about: About) -> None:
        self.about = about
        self._images, self._labels = images, labels

    def records(self, positions: Positions) -> Block:
        rows = as_indices(positions)
        images = self._images[rows]
        with located(self.about.name):
            doubts = doubts_about(images)
        doubts.pop("layout", None)  # The layout was settled when the source was made.
        return Block(
            encode_block(images, self._labels[rows].tolist()),
            doubts={kind: f"{self.about.name}: {doubt}" for kind, doubt in doubts.items()},
        )
