"""The mean of records on their way to the store."""

from collections.abc import Callable

from caffedb._arrays import Array
from caffedb._rows import Spans, decode_blocks
from caffedb._sums import Sums
from caffedb.datum import datum_to_array, layout_of, parse_datum
from caffedb.errors import DataError


def sum_values(values: list[bytes], name: Callable[[int], str]) -> Sums:
    """Summing what is stored, not what went in, gives just what `compute_mean` would."""

    def decode(row: int) -> Array:
        try:
            return datum_to_array(parse_datum(values[row]))
        except DataError as error:
            raise DataError(f"{name(row)}: {error}") from None

    sums = Sums(image=True)
    if values:
        layout = layout_of(parse_datum(values[0]))
        block = next(decode_blocks(layout, Spans.of(values), len(values))) if layout else None
        sums.add(block[0] if block else list(map(decode, range(len(values)))), name)
    return sums
