"""Keeps the old names importable until their callers move."""

# These old names stay until their callers move.
from caffedb._labels.text import PATH_HEADING as PATH_HEADING  # noqa
from caffedb._labels.text import LABEL_HEADING as LABEL_HEADING
from caffedb._labels.text import MASK_HEADING as MASK_HEADING
from caffedb._labels.text import INDEX_HEADING as INDEX_HEADING
from caffedb._labels.text import CORNERS as CORNERS
from caffedb._labels.text import MISSING_VALUE as MISSING_VALUE
from caffedb._labels.splits import WORD as WORD
from caffedb._labels.splits import SPLIT as SPLIT
from caffedb._labels.text import fold_heading

folded = fold_heading
from caffedb._labels.text import find_label_columns  # noqa

label_columns = find_label_columns
from caffedb._labels.splits import splits_in as splits_in  # noqa
from caffedb._labels.text import is_usual_heading as is_usual_heading  # noqa
