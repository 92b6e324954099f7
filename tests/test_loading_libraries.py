"""What a fresh process can import, and what it says when it cannot."""

import subprocess
import sys
from pathlib import Path

from support import LISTED, write_listed


def test_the_messages_need_no_import_of_their_own():
    code = "import caffedb; p = caffedb.proto; print(p.datum_pb2.Datum(label=3), p.blob_pb2)"
    assert subprocess.check_output([sys.executable, "-c", code]).startswith(b"label: 3")


def test_an_extra_that_cannot_load_is_not_called_missing():
    write_listed()
    cause = "cv2.abi3.so: failed to map segment from shared object"
    Path("cv2.py").write_text(f"raise ImportError({cause!r}, name='cv2')")
    command = [sys.executable, "-m", "caffedb", *LISTED, "db"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count(cause)) == (1, 1)
    assert "ulimit -v" in done.stderr
    assert "pip install" not in done.stderr
