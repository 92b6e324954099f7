"""Telling a folder of images from a folder of the files that hold them."""

import os

from caffedb._util.files import is_hidden
from caffedb.sources._images.roots.folder import FolderRoot


def files_unless_images(folder: FolderRoot) -> list[str]:
    """The visible files at any depth, or none as soon as one may be an image."""
    files, waiting, seen = [], [""], {folder.identity("")}
    try:
        while waiting:
            with os.scandir(folder.place(parent := waiting.pop())) as scan:
                for entry in (entry for entry in scan if not is_hidden(entry.name)):
                    path = os.path.join(parent, entry.name)
                    if not entry.is_dir():
                        if folder.may_be_image(path):
                            return []
                        files.append(folder.place(path))
                    elif (identity := folder.identity(path)) not in seen:
                        seen.add(identity)
                        waiting.append(path)
    except OSError:  # Reading it as a folder says what is wrong.
        return []
    return files
