"""Download the public datasets."""

import time
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from caffedb._options import with_options
from caffedb._options.tools import DownloadOptions
from caffedb._util.checks import Progress, check_choice
from caffedb._util.files import StrPath, reading
from caffedb._util.staging import check_file_target, staged
from caffedb._util.wording import option, warn
from caffedb.errors import DataError, Error, UsageError

TIMEOUT_SECONDS = 30.0
PAUSES_SECONDS = (0.0, 1.0, 4.0)  # Before each round over the mirrors.
_MAX_BYTES = 256 << 20  # The largest file has 170 MB.


@dataclass(frozen=True)
class Dataset:
    mirrors: tuple[str, ...]
    md5_by_file: dict[str, str]


def _idx_files(*sums: str) -> dict[str, str]:
    names = [f"{s}-{k}-ubyte.gz" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
    return dict(zip(names, sums, strict=True))


_TORONTO = ("https://www.cs.toronto.edu/~kriz/",)
DATASETS = {
    "mnist": Dataset(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        _idx_files(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Dataset(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        _idx_files(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "cifar10": Dataset(_TORONTO, {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"}),
    "cifar100": Dataset(_TORONTO, {"cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"}),
}


@with_options(DownloadOptions)
def download(name: str, folder: StrPath, options: DownloadOptions) -> list[Path]:
    """Download a public dataset, check its published MD5 checksums, and return its files.

    name: "mnist", "fashion-mnist", "cifar10" or "cifar100".
    folder: where the files go. A valid file that is already there is not downloaded again.

    Each mirror is tried up to three times, with a timeout of 30 seconds.
    """
    mirrors = [options.mirror] if isinstance(options.mirror, str) else list(options.mirror)
    check_choice("name", name, list(DATASETS))
    dataset = DATASETS[name]
    for address in mirrors:
        if not address.startswith(("http://", "https://")):
            raise UsageError(
                f"{option('mirror')} must start with http:// or https://, not {address!r}"
            )
    for file, md5 in dataset.md5_by_file.items():
        target = Path(folder, file)
        check_file_target(target, overwrite=True)
        with reading(target):
            is_good = target.exists() and pooch.file_hash(target, "md5") == md5
        if not is_good:
            if target.exists():
                warn(f"{target} is not the published file, and is replaced once that has arrived")
            urls = [f"{mirror.rstrip('/')}/{file}" for mirror in mirrors or dataset.mirrors]
            with staged(target) as new:
                _fetch(urls, md5, new, target, options.progress)
    return [Path(folder, file) for file in dataset.md5_by_file]


def _fetch(urls: list[str], md5: str, new: Path, target: Path, progress: Progress | None) -> None:
    faults = {}
    for pause in PAUSES_SECONDS:
        time.sleep(pause)
        for url in urls:
            # Without this header a server may gzip the gzip, and the checksum would differ.
            fetch = pooch.HTTPDownloader(
                progressbar=_ProgressBar(progress),
                chunk_size=1 << 16,
                timeout=TIMEOUT_SECONDS,
                headers={"Accept-Encoding": "identity"},
            )
            try:
                fetch(url, str(new), None)
            except (requests.RequestException, ValueError) as error:
                faults[url] = _cause(error)
                continue
            if (actual := pooch.file_hash(new, "md5")) == md5:
                return
            faults[url] = f"its MD5 is {actual}, not the published {md5}"
    lines = "".join(f"\n  {url}: {fault}" for url, fault in faults.items())
    raise Error(
        f"{target}: cannot download it; try again, or name a server with {option('mirror')}{lines}"
    )


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return f"no answer for {TIMEOUT_SECONDS:g} seconds"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the reply was cut short"
    return f"{error!s:.200}"


class _ProgressBar:
    """This stands in for the progress bar that pooch expects, and stops an endless reply."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._done, self.total = progress, 0, 0

    def update(self, size: int) -> None:
        self._done += size
        if self._done > _MAX_BYTES:
            raise DataError("the reply is far larger than the published file")
        if self._progress:
            self._progress(min(self._done, self.total or self._done), self.total)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        """Do nothing, because the caller owns the real bar."""
