"""Telling an image file by its name, or by its first bytes."""

import re

from caffedb._image.header import format_of

IMAGE_ENDING = r"\.(?i:jpe?g|jpe|jfif|png|bmp|dib|tiff?|webp|p[bgpn]m|gif|jp2|avif|heic)"
IMAGE_SUFFIX = re.compile(rf"{IMAGE_ENDING}\Z")
TARGET_SUFFIX = re.compile(rf"({IMAGE_ENDING}|\.npy)\Z")
"""A mask or another picture that is a target may also be an array."""


def starts_an_image(head: bytes) -> bool:
    kind = format_of(head[:32])
    return kind is not None and (kind != "BMP" or b"\0" in head[:32])  # Text may start with "BM".
