"""What `caffedb.build` makes a database from."""

from typing import TYPE_CHECKING

from caffedb._lazy import lazy_names

if TYPE_CHECKING:
    from caffedb.sources._cifar import cifar
    from caffedb.sources._idx import read_idx
    from caffedb.sources._mnist import mnist
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "_cifar": "cifar",
            "_idx": "read_idx",
            "_mnist": "mnist",
        },
    )

__all__ = ["cifar", "mnist", "read_idx"]
