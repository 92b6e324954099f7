"""Write the page, or check that it is up to date."""

import argparse
import sys

from _reference.page import page
from _reference.source import ROOT, UnexplainedError


def main() -> str | None:
    parser = argparse.ArgumentParser("scripts/write-reference", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if it is stale")
    only_checks, path = parser.parse_args().check, ROOT / "docs/reference.md"
    try:
        text = page()
    except UnexplainedError as error:
        return str(error)
    if not only_checks:
        path.write_text(text, "utf-8", newline="\n")
    elif not path.exists() or path.read_text("utf-8") != text:
        return "docs/reference.md is stale: run scripts/write-reference"
    return None


sys.exit(main())
