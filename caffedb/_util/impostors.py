"""What a failed download leaves in the place of a file."""

import re
from typing import NamedTuple

from caffedb.errors import DataError


class OtherKindError(DataError):
    """The file may well be whole, but it is not the kind of file that is wanted."""


class Impostor(NamedTuple):
    name: str
    remedy: str
    signature: bytes


WEB_PAGE = Impostor(
    "a web page (HTML or XML)",
    "download the file itself, or if it has annotations, give it as --boxes",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)",
)
LFS_POINTER = Impostor(
    "a Git LFS pointer", "fetch it with `git lfs pull`", rb"version https://git-lfs"
)


def refuse_impostor(head: bytes) -> None:
    if not head:
        raise DataError("the file is empty; download or copy it again")
    for name, remedy, signature in (WEB_PAGE, LFS_POINTER):
        if re.match(signature, head):
            raise OtherKindError(f"this is {name}, not the data; {remedy}")
