"""Peers that live in other environments. This file also runs on Caffe's Python 3.6.

As a program it starts the peer that its argument names. Lines of input and output are JSON. The
first holds the peer's arguments. Each later one asks for an epoch, and says what to report of it.
"""

import importlib
import json
import os
import pathlib
import random
import sys
import threading
import zlib
from typing import Any

import numpy as np

BATCH, SIDE, RAND_AUGMENT = 64, 224, "rand-m9-mstd0.5-inc1"
PAIR_BATCH = 16
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def digest(batches: Any) -> Any:
    """Of the labels, and of the labelled images, whatever their order."""
    labels_sum = images_sum = 0
    for images, labels in batches:
        for image, label in zip(images, labels):  # noqa: B905
            labels_sum += int(label) + 1
            images_sum += zlib.crc32(image.tobytes(), int(label))
    return [labels_sum, images_sum]


def outline(batches: Any) -> Any:
    """What random crops have in common: the labels, and the shape and bytes of an image."""
    all_labels, kinds = [], set()
    for images, labels in batches:
        all_labels += np.asarray(labels).astype(int).ravel().tolist()
        image = np.asarray(images[0])
        kinds.add((*image.shape, image.nbytes))
    return [sorted(all_labels), [list(kind) for kind in sorted(kinds)]]


def pair_outline(batches: Any) -> Any:
    """What random turns have in common: the count, shapes and types, and the masks' classes."""
    count, kinds, classes = 0, set(), set()
    for batch in batches:
        count += len(batch[0])
        kinds.add(str([(array.shape[1:], array.dtype) for array in batch]))
        classes.update(batch[1].unique().tolist())
    return [count, sorted(kinds), sorted(classes)]


def epoch_alone(batches: Any) -> None:
    for _ in batches:
        pass


def data_layer(path: str, count: int, size: int, transform: str) -> Any:
    caffe = importlib.import_module("caffe")
    with open("layer.prototxt", "w") as file:
        file.write(
            f'layer {{ name: "in" type: "Data" top: "data" top: "label" transform_param '
            f'{{ {transform} }} data_param {{ source: "{path}" backend: LMDB '
            f"batch_size: {size} }} }}"
        )
    net = caffe.Net("layer.prototxt", caffe.TRAIN)

    def epoch() -> Any:
        for _ in range(count // size):
            blobs = net.forward()
            yield blobs["data"], blobs["label"]

    return epoch


def dali(path: str, count: int, cores: int) -> Any:
    library = importlib.import_module("nvidia.dali")
    pipeline = library.Pipeline(batch_size=256, num_threads=cores, device_id=None)
    with pipeline:
        pipeline.set_outputs(
            *library.fn.readers.caffe(path=path, random_shuffle=True, pad_last_batch=True)
        )
    pipeline.build()

    def epoch() -> Any:
        for first in range(0, count, 256):
            images, labels = (output.as_array()[: count - first] for output in pipeline.run())
            yield images, labels.ravel()

    return epoch


def dali_recipe(path: str, count: int, cores: int, side: int) -> Any:
    library = importlib.import_module("nvidia.dali")
    fn, pipeline = library.fn, library.Pipeline(BATCH, num_threads=cores, device_id=None)
    with pipeline:
        files, labels = fn.readers.caffe(path=path, random_shuffle=True, pad_last_batch=True)
        boxes = fn.decoders.image_random_crop(
            files, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.crop_mirror_normalize(
            fn.resize(boxes, resize_x=side, resize_y=side),
            mirror=fn.random.coin_flip(),
            mean=(255 * MEAN).tolist(),
            std=(255 * STD).tolist(),
        )
        pipeline.set_outputs(images, labels)
    pipeline.build()

    def epoch() -> Any:
        for _ in range(count // BATCH):
            images, labels = pipeline.run()
            yield images, labels.as_array()  # The images stay in DALI's memory, uncopied.

    return epoch


def ffcv_recipe(files: Any, cores: int, side: int) -> Any:
    ffcv, fields, decoders, steps = (
        importlib.import_module("ffcv" + part)
        for part in ("", ".fields", ".fields.decoders", ".transforms")
    )
    pillow = importlib.import_module("PIL.Image")

    def store_unchanged(record: Any, file: str, allocate: Any) -> None:
        """FFCV's own way compresses again, and it would then decode other bytes than the rest."""
        content = np.frombuffer(pathlib.Path(file).read_bytes(), np.uint8)
        with pillow.open(file) as picture:
            record["width"], record["height"] = picture.size
        record["mode"] = fields.rgb_image.IMAGE_MODES["jpg"]
        record["data_ptr"], room = allocate(len(content))
        room[:] = content

    image_field = fields.RGBImageField()
    image_field.encode = store_unchanged
    writer = ffcv.DatasetWriter(
        "photos.beton", {"image": image_field, "label": fields.IntField()}, num_workers=1
    )
    writer.from_indexed_dataset([(file, label) for label, file in enumerate(files)])
    recipe = [
        decoders.RandomResizedCropRGBImageDecoder((side, side)),
        steps.RandomHorizontalFlip(),
        steps.NormalizeImage(255 * MEAN, 255 * STD, np.float32),
        steps.ToTensor(),
        steps.ToTorchImage(),  # A view with the channels last, which costs nothing.
    ]
    loader = ffcv.Loader(
        "photos.beton",
        BATCH,
        num_workers=cores,
        order=ffcv.loader.OrderOption.RANDOM,
        pipelines={"image": recipe, "label": [decoders.IntDecoder()]},
        batches_ahead=1,  # It allocates these anew for each epoch, and the epochs are short.
    )
    return loader.__iter__


def torchvision_recipe(root: str, cores: int, uses_pil: bool, augments: bool = False) -> Any:
    torch, vision, steps = map(
        importlib.import_module, ("torch", "torchvision", "torchvision.transforms.v2")
    )
    recipe = [
        steps.RandomResizedCrop(SIDE),
        steps.RandomHorizontalFlip(),
        steps.ToDtype(torch.float32),
        steps.Normalize((255 * MEAN).tolist(), (255 * STD).tolist(), inplace=True),
    ]
    folder = vision.datasets.ImageFolder(root, steps.Compose(recipe), loader=vision.io.decode_image)
    if uses_pil:  # The classic recipe, as PyTorch's own ImageNet example has it.
        steps = vision.transforms
        recipe = [steps.RandomResizedCrop(SIDE), steps.RandomHorizontalFlip(), steps.ToTensor()]
        if augments:
            recipe.insert(2, _rand_augment())
        recipe.append(steps.Normalize(MEAN.tolist(), STD.tolist(), inplace=True))
        folder = vision.datasets.ImageFolder(root, steps.Compose(recipe))
    return _in_a_loader(folder, cores)


def caffedb_dataset(path: str, cores: int) -> Any:
    """Ours, here so that it has the same PyTorch as ImageFolder."""
    caffedb = importlib.import_module("caffedb")
    return _in_a_loader(caffedb.torch.Dataset(path, caffedb.Transform.imagenet(True)), cores)


def caffedb_augmenting(path: str) -> Any:
    caffedb, pillow = map(importlib.import_module, ("caffedb", "PIL.Image"))
    policy = _rand_augment()
    transform = caffedb.Transform.imagenet(
        True, augment=lambda image, _: np.asarray(policy(pillow.fromarray(image)))
    )
    return lambda: caffedb.torch.batches(path, BATCH, shuffle=True, transform=transform)


def caffedb_with_masks(images: str, masks: str) -> Any:
    caffedb, library = importlib.import_module("caffedb"), _albumentations()
    local = threading.local()

    def augment(image: Any, mask: Any, rng: Any) -> Any:
        if not hasattr(local, "steps"):
            local.steps = library.Compose(_turn_and_flip(library))
        local.steps.set_random_state(rng, random.Random(rng.random()))
        result = local.steps(image=image, mask=mask)
        return result["image"], result["mask"]

    transform = caffedb.Transform(
        train=True, mean=255 * MEAN, std=255 * STD, channel_order="rgb", joint_augment=augment
    )
    pair = caffedb.Reader(images, targets=masks)
    return lambda: caffedb.torch.batches(pair, PAIR_BATCH, shuffle=True, transform=transform)


class _FilesWithMasks:
    """The dataset of albumentations' own guide to segmentation."""

    def __init__(self, pairs: Any) -> None:
        self.pairs, self.cv2, library = pairs, importlib.import_module("cv2"), _albumentations()
        self.cv2.setNumThreads(0)  # As its guide to speed advises.
        normalise = library.Normalize(MEAN.tolist(), STD.tolist())
        self.steps = library.Compose([*_turn_and_flip(library), normalise, library.ToTensorV2()])

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, position: int) -> Any:
        cv2, (image, mask) = self.cv2, self.pairs[position]
        result = self.steps(
            image=cv2.imread(image, cv2.IMREAD_COLOR_RGB),
            mask=cv2.imread(mask, cv2.IMREAD_GRAYSCALE),
        )
        return result["image"], result["mask"].long()


def files_with_masks(pairs: Any, cores: int) -> Any:
    return _in_a_loader(_FilesWithMasks(pairs), cores, PAIR_BATCH)


def _turn_and_flip(library: Any) -> Any:
    return [library.Rotate(30, fill_mask=255, p=1), library.HorizontalFlip()]


def _albumentations() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would ask the internet.
    return importlib.import_module("albumentations")


def _rand_augment() -> Any:
    return importlib.import_module("timm.data").rand_augment_transform(RAND_AUGMENT, {})


def _in_a_loader(dataset: Any, cores: int, size: int = BATCH) -> Any:
    loader = importlib.import_module("torch").utils.data.DataLoader(
        dataset, size, shuffle=True, num_workers=cores, persistent_workers=True
    )
    return loader.__iter__


if __name__ == "__main__":
    replies = {"epoch": epoch_alone, "digest": digest, "outline": outline, "pairs": pair_outline}
    peer_epoch = globals()[sys.argv[1]](*json.loads(sys.stdin.readline()))
    print("null", flush=True)
    for request in sys.stdin:
        print(json.dumps(replies[json.loads(request)](peer_epoch())), flush=True)
