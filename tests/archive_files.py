"""Making zip and tar files with the standard library."""

import io
import tarfile
import zipfile
from pathlib import Path

from PIL import Image

from support import photo


def image(seed=0, kind="PNG", pixels=None):
    file = io.BytesIO()
    Image.fromarray(photo(seed=seed) if pixels is None else pixels).save(file, kind)
    return file.getvalue()


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def tar_bytes(files, mode="w", **options):
    """A name may be a TarInfo, and one that ends in a slash is a folder."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, **options) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name) if isinstance(name, str) else name
            info.size = len(content)
            if info.name.endswith("/"):
                info.type = tarfile.DIRTYPE
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, content)
    return file.getvalue()


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            Path(name).mkdir(exist_ok=True)
        else:
            Path(name).write_bytes(content)
