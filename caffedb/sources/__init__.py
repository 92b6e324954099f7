"""What `caffedb.build` makes a database from."""

from caffedb.sources._arrays import arrays
from caffedb.sources._cifar import cifar
from caffedb.sources._database import database
from caffedb.sources._dataset import dataset
from caffedb.sources._images import image_folder, image_list, images
from caffedb.sources._mnist import mnist
from caffedb.sources._mnist.idx import read_idx

__all__ = [
    "arrays",
    "cifar",
    "database",
    "dataset",
    "image_folder",
    "image_list",
    "images",
    "mnist",
    "read_idx",
]
