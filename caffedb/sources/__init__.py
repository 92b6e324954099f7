"""These functions return the sources that `caffedb.build` makes a database from."""

from typing import TYPE_CHECKING

from caffedb._util.imports import lazy_names

if TYPE_CHECKING:
    from caffedb.sources._arrays import arrays
    from caffedb.sources._cifar import cifar
    from caffedb.sources._database import database
    from caffedb.sources._dataset import dataset
    from caffedb.sources._images.opening import caffe_list as caffe_list
    from caffedb.sources._images.opening import images
    from caffedb.sources._mnist import mnist, read_idx
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "_arrays": "arrays",
            "_cifar": "cifar",
            "_database": "database",
            "_dataset": "dataset",
            "_images.opening": "images caffe_list",
            "_mnist": "mnist read_idx",
        },
    )


def __dir__() -> list[str]:
    return __all__


__all__ = ["arrays", "cifar", "database", "dataset", "images", "mnist", "read_idx"]
