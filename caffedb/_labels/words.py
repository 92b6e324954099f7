"""The one vocabulary of headings, splits and missing values, for every format."""

import re
from collections.abc import Sequence

PATH_HEADING = re.compile(r"(image|img|file)?(path|file|filename|fname|name|id)?s?(?<=..)")
LABEL_HEADING = re.compile(r"(label|class|target)(s|es|name|id|idx|index|label)?")
MASK_HEADING = re.compile(r".*(mask|seg|label|target|annotation|groundtruth).*|gt")
INDEX_HEADING = re.compile(r"|unnamed\d*|index|idx|id|no|nr|row|number")
ANNOTATION_SUFFIX = re.compile(r"(?i).\.(xml|txt|json)\Z")
CORNERS = ("xmin", "ymin", "xmax", "ymax")
TAG_HEADING = r"tags?|keywords?"
# As pandas, R, databases and spreadsheets write one, or the error of a formula.
MISSING_VALUE = re.compile(r"(?i:nan|#?n/a|null)|NA|<NA>|\\N|#NV|#[A-Z/0]+[!?]")
_OTHER_HEADING = re.compile(
    r"(photo|picture|frame|scan|mask|tag|key|caption|text)s?|category|index"
)
_RARE_LABEL_HEADING = re.compile(r"finelabel|digit")
WORD = re.compile(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
SPLIT = re.compile(
    r"(?i)(train|test|t10k|val|dev|eval|unlabell?ed|extra)(?:ing|id|idate|idation|uation|val)?"
    r"(set|data|images|masks|labels|annot)?"
)


def folded(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def label_columns(headings: Sequence[str], *preferred: str) -> list[int]:
    """Those that are headed as labels. Among several, the first `preferred` pattern wins."""
    words = list(map(folded, headings))
    for pattern in (*map(re.compile, preferred), LABEL_HEADING, _RARE_LABEL_HEADING):
        if found := [i for i, word in enumerate(words) if pattern.fullmatch(word)]:
            return found
    return []


def splits_in(name: str) -> dict[str, int]:
    """The splits that a name speaks of, with where each word ends. MNIST calls its test t10k."""
    found = {}
    for word in WORD.finditer(name):
        if match := SPLIT.fullmatch(word[0]):
            found[match[1].lower().replace("t10k", "test")] = word.end()
        if word[0].lower().startswith("trainval"):
            found["val"] = word.end()
    return found


def is_usual_heading(text: str) -> bool:
    """As a whole, as `filepath` is, or by its last word, as `image_id` and `GalaxyID` are."""
    last = re.search(rf"({WORD.pattern})\Z", text[-20:])
    words = folded(text), last[0].lower() if last else ""
    is_usual = any(
        pattern.fullmatch(word) for word in words for pattern in (PATH_HEADING, LABEL_HEADING)
    )
    return is_usual or bool(_OTHER_HEADING.fullmatch(words[0]))
