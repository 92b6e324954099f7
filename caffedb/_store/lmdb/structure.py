"""Checking every page of an LMDB file, with py-lmdb's walker."""

from pathlib import Path
from typing import Any

from lmdb import verify

from caffedb._util.files import reading


def structure_faults(path: Path) -> list[str]:
    """What is wrong with the pages of an LMDB file. Safe on any file."""
    try:
        with reading(path):
            faults = list(verify.verify(str(path), subdir=False))
            if any("OVPAGES" in fault for fault in faults):
                return _faults_allowing_spare_pages(path)
            return faults
    except verify.VerifyError as error:
        return [str(error)]


def _faults_allowing_spare_pages(path: Path) -> list[str]:
    """A value that replaces a longer one of the same transaction keeps that one's run of pages.

    The walker takes the spare pages for a fault, a wrong count and a leak, and gives up after
    200 faults. So it walks again, told that each value fills its run. That takes its private
    class, on which no other file depends.
    """

    class Walker(verify._Verifier):  # type: ignore[misc]
        def _bigdata(
            self, ctx: Any, pgno: int, i: int, buf: bytes, doff: int, dsize: int, want_bytes: bool
        ) -> bytes | None:
            walker: Any = super()
            first = walker.read_page(int.from_bytes(buf[doff : doff + 8], "little"))
            room = walker._pg_pages(first, 0) * self.psize - self.hdrsz if first else 0
            value = walker._bigdata(ctx, pgno, i, buf, doff, max(dsize, room), want_bytes)
            return None if value is None else bytes(value[:dsize])

    with path.open("rb") as file:
        walker: Any = Walker
        return list(walker(file, path.stat().st_size).verify())
