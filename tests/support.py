"""Making inputs and looking at outputs without caffedb."""

import contextlib
import gzip
import importlib
import io
import itertools
import multiprocessing
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.datum_pb2 import Datum

ROOT = Path(__file__).parent.parent
FULL = bool(os.environ.get("CAFFEDB_FULL"))
WINDOWS = sys.platform == "win32"
long_run = pytest.mark.skipif(not FULL, reason="a long run; set CAFFEDB_FULL=1")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
IDX_TYPES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def needs(what):
    """Marks a test that relies on something which Windows lacks."""
    return pytest.mark.skipif(WINDOWS, reason=f"Windows lacks {what}")


def as_pattern(words):
    """Matches just these words, where a path may have the system's separator."""
    return re.escape(words).replace("/", f"[/{re.escape(os.sep)}]")


def native(words):
    """With the system's separator in their paths."""
    return words.replace("/", os.sep)


def words_of(command):
    """A command that caffedb has printed, as this system's shell would read it."""
    return shlex.split(command.replace("\\", "\\\\") if WINDOWS else command)


def require(present, what):
    """Skip for want of something, except in a full run, where everything must be there."""
    if not present and FULL:
        pytest.fail(f"a full run needs {what}")
    if not present:
        pytest.skip(f"needs {what}", allow_module_level=True)


def require_module(name):
    package = name.partition(".")[0]
    require(importlib.util.find_spec(package), package)
    return importlib.import_module(name)


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def idx_bytes(array):
    kind = array.dtype.str[1:]
    header = struct.pack(f">2xBB{array.ndim}I", IDX_TYPES[kind], array.ndim, *array.shape)
    return header + array.astype(f">{kind}").tobytes()


def write_mnist(folder, count=30, *, prefix="train", zipped=False, shape=(28, 28), seed=0):
    images, labels = pixels(count, *shape, seed=seed), pixels(count, seed=seed + 1) % 10
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        content = gzip.compress(idx_bytes(array)) if zipped else idx_bytes(array)
        (folder / f"{prefix}-{name}-ubyte{'.gz' * zipped}").write_bytes(content)
    return images[:, None], labels


def write_cifar10(folder, rows=4):
    """Returns the images and labels of the five training batches, then the test batch's."""
    folder.mkdir(parents=True, exist_ok=True)
    table = pixels(6 * rows, 3073)
    table[:, 0] %= 10
    names = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]
    for name, batch in zip(names, np.split(table, 6), strict=True):
        (folder / name).write_bytes(batch.tobytes())
    (folder / "batches.meta.txt").write_text("\n".join("abcdefghij") + "\n\n")
    return table[:, 1:].reshape(-1, 3, 32, 32), table[:, 0]


def datum_bytes(image, label=None, **fields):
    channels, height, width = image.shape
    datum = Datum(channels=channels, height=height, width=width, label=label, **fields)
    if image.dtype == np.uint8:
        datum.data = image.tobytes()
    else:
        datum.float_data.extend(image.astype(np.float32).ravel().tolist())
    return datum.SerializeToString()


def numbered(values, digits=8):
    return [(b"%0*d" % (digits, i), value) for i, value in enumerate(values)]


def write_lmdb(path, items, **options):
    options = {"map_size": 1 << 28, "lib_version": 0, **options}
    if WINDOWS and options["lib_version"] == 1:
        pytest.skip("under Wine, py-lmdb cannot write LMDB 1.0")
    with lmdb.open(str(path), **options) as env:
        with env.begin(write=True) as txn:
            for key, value in items:
                txn.put(key, value)
        used = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
    if WINDOWS:  # The file has the size of the whole map.
        os.truncate(Path(path, "data.mdb") if os.path.isdir(path) else path, used)
    return path


def write_images(path, images, labels):
    return write_lmdb(path, numbered(map(datum_bytes, images, map(int, labels))))


def lmdb_items(path):
    with lmdb.open(os.fsencode(path), readonly=True, lock=False) as env, env.begin() as txn:
        return list(txn.cursor())


def assert_holds(path, images, labels, digits=8):
    """The database has exactly the keys and values that the compiled message gives."""
    assert lmdb_items(path) == numbered(map(datum_bytes, images, map(int, labels)), digits)


def snapshot(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def photo(height=24, width=32, seed=0):
    """Smooth HWC RGB pixels, which JPEG treats as it would a photograph."""
    coarse = Image.fromarray(pixels(3, 4, 3, seed=seed))
    return np.array(coarse.resize((width, height), Image.Resampling.BICUBIC))


def save_image(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return Path(path)


def bgr(rgb):
    """HWC RGB pixels as a record holds them."""
    return np.ascontiguousarray(rgb.transpose(2, 0, 1)[::-1])


def write_listed(count=6, suffix="png", size=(24, 32)):
    """Images under root/ and their list.txt, with the labels 0, 1, 2, 0, ..."""
    photos = [photo(*size, seed=i) for i in range(count)]
    for i, rgb in enumerate(photos):
        save_image(f"root/{i}.{suffix}", rgb)
    Path("list.txt").write_text("".join(f"{i}.{suffix} {i % 3}\n" for i in range(count)))
    return np.stack([bgr(rgb) for rgb in photos]), np.arange(count) % 3


LISTED = ("build", "images", "root", "--list", "list.txt")


def records(path):
    return [
        (key, image.tobytes(), label) for key, image, label in caffedb.Reader(path, verify=True)
    ]


@contextlib.contextmanager
def serving(*arguments, python=sys.executable):
    """Runs `caffedb browse`, and gives the address that it prints."""
    command = [python, "-m", "caffedb", "browse", "--no-open", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def run_forked(function, *arguments):
    """Call a function in a child, which is far quicker than a new Python, and return its status."""
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        child.start()
    child.join()
    return child.exitcode


def run_isolated(cases, **variables):
    """Runs a file of tests where loopback is the only network."""
    isolated = ["unshare", "--net", "--map-root-user"]
    require(shutil.which("ip") and shutil.which("unshare"), "iproute2 and unshare")
    require(not subprocess.call([*isolated, "true"]), "network namespaces")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", cases]
    done = subprocess.run(
        [*isolated, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]


def run_page(cli, page):
    """Runs the examples of a page, checks what they print, and returns the Python's variables.

    The words after a block's opening fence say what is done with it:

    python          It is run.
    sh              Its `caffedb` commands are run. They print their warnings and their results.
    output          It is what the block before it printed. `...` stands for any text.
    console         It is `$ caffedb ...`, a command that fails, and then its error.
    bat             It has commands for Windows, and is not run.
    LANGUAGE NAME   It is saved as the file NAME.
    """
    blocks = re.findall(
        r"^```(\w*) ?(.*?)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M
    )
    assert any(language in ("python", "sh") for language, _, _ in blocks), f"{page} runs nothing"
    variables = {}
    for (language, name, code), after in itertools.pairwise([*blocks, ("", "", "")]):
        shown = after[2] if after[0] == "output" else ""
        printed = ""
        if name:
            Path(name).write_text(code, "utf-8")
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(code, str(page), "exec"), variables)
            printed = stream.getvalue()
        elif language == "sh":
            for line in re.findall(r"^caffedb .*", code, re.M):
                command, _, file = line.partition(" > ")
                if (arguments := _arguments(command))[0] == "browse":
                    with serving(*arguments[1:]) as address:
                        printed += f"{address}\n"
                    continue
                outcome = cli(*arguments)
                printed += "".join(re.findall(r"^Warning: .*\n", outcome.err, re.M))
                if file:
                    Path(file).write_text(outcome.out, "utf-8")
                else:
                    printed += outcome.out
        elif language == "console":
            line, error = code.removeprefix("$ ").split("\n", 1)
            outcome = cli.run(*_arguments(line))
            assert outcome.status != 0, f"{page}: this should fail: {line}"
            _assert_shows(page, line, error, outcome.err + outcome.out)
        elif language != "bat":
            assert language == "output", f"{page}: nothing checks this block:\n{code}"
        _assert_shows(page, code, shown, printed)
    return variables


def _arguments(command):
    arguments = shlex.split(command, comments=True)[1:]
    assert arguments[0] != "download", "an example must not use the network"
    return arguments


def _assert_shows(page, code, shown, printed):
    pattern = ".*".join(map(as_pattern, shown.split("...")))
    assert re.fullmatch(pattern, printed, re.S), (
        f"{page}: after\n{code}\nit shows\n{shown or 'no output'}\nbut this was printed:\n{printed}"
    )
