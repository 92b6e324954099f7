"""Numbers in their plain spelling."""

import re

EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_PLAIN = re.compile(rf"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){EXPONENT}")


def is_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text))
