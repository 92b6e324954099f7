"""What `caffedb.build` makes a database from."""

from typing import TYPE_CHECKING

from caffedb._lazy import lazy_names

if TYPE_CHECKING:
    from caffedb.sources._arrays import arrays
    from caffedb.sources._cifar import cifar
    from caffedb.sources._database import database
    from caffedb.sources._dataset import dataset
    from caffedb.sources._idx import read_idx
    from caffedb.sources._images import image_folder, image_list
    from caffedb.sources._mnist import mnist
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "_arrays": "arrays",
            "_cifar": "cifar",
            "_database": "database",
            "_dataset": "dataset",
            "_idx": "read_idx",
            "_images": "image_folder image_list",
            "_mnist": "mnist",
        },
    )

__all__ = [
    "arrays",
    "cifar",
    "database",
    "dataset",
    "image_folder",
    "image_list",
    "mnist",
    "read_idx",
]
