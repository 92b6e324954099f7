"""A mean file, as .npy, as .binaryproto or as a picture."""

from pathlib import Path

from caffedb._tools.pictures import PICTURE_FORMATS, array_picture, save_picture
from caffedb._util.staging import check_file_target, check_spares_inputs
from caffedb.blob import load_mean, save_mean
from caffedb.errors import UsageError

_SUFFIXES = (".npy", ".binaryproto", *PICTURE_FORMATS)


def export_mean(path: Path, out: Path, channel_order: str | None, overwrite: bool) -> None:
    check_spares_inputs(out, [path])
    if out.suffix.lower() not in _SUFFIXES:
        raise UsageError(
            f"{out}: a mean is exported to .npy, .binaryproto or a picture such as .png"
        )
    check_file_target(out, overwrite=overwrite)
    mean = load_mean(path)
    if out.suffix.lower() in PICTURE_FORMATS:
        save_picture(array_picture(path, mean, channel_order), out)
    else:
        save_mean(out, mean, overwrite=overwrite)
