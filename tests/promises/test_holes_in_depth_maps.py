"""Scaling invents no depth between a hole and a surface, and still blends a deep gray photo."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from promises.slips import run

import caffedb
from caffedb import Reader, Transform

from support import assert_same, photo, pixels, require_module, save_image

BUILD = "build images images x --targets targets --labels-out y"
ROUTES = ["--short-side 8", "--height 8 --width 11", "--short-side 8 --encode png", "copy", "load"]


def a_third(cli, route, options=""):
    """Return the image and its target, shrunk from 24x33 to 8x11 in one of the ways."""
    run(cli, f"{BUILD} {options} {route if route.startswith('--') else ''}")
    if route == "copy":
        run(cli, "copy x x2 --labels-out y2 --height 8 --width 11")
        return Reader("x2", targets="y2")[0][1:]
    if route == "load":
        transform = Transform(train=False, resize=(8, 11))
        [([image], [target])] = Reader("x", targets="y").batches(1, transform=transform)
        return image, target
    return Reader("x", targets="y")[0][1:]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("hole", "dtype"), [(0, "u2"), (0, "f4"), (np.nan, "f4"), (np.inf, "f4")])
def test_a_depth_map_with_holes_keeps_its_values(cli, route, hole, dtype):
    depth = (500 + 14 * pixels(24, 33).astype("u2")).astype(dtype)
    depth[::2, ::4] = hole
    save_image("images/a.png", photo(24, 33))
    Path("targets").mkdir()
    np.save("targets/a.npy", depth)
    np.testing.assert_array_equal(a_third(cli, route)[1], depth[1::3, 1::3])


def test_a_far_sky_does_not_hide_the_holes(cli):
    depth = 600 + 13 * pixels(24, 33).astype("u2")
    depth[:6], depth[8::2, ::4] = 65535, 0
    save_image("images/a.png", photo(24, 33))
    save_image("targets/a.png", depth)
    np.testing.assert_array_equal(a_third(cli, "--short-side 8")[1], depth[1::3, 1::3])


def test_a_heat_map_whose_tails_end_in_zeros_is_blended(cli):
    y, x = np.mgrid[-12:12, -16:17]
    heat = np.where(np.maximum(abs(x), abs(y)) <= 9, np.exp(-(x * x + y * y) / 18), 0).astype("f4")
    save_image("images/a.png", photo(24, 33))
    Path("targets").mkdir()
    np.save("targets/a.npy", heat)
    expected = Image.fromarray(heat).resize((11, 8), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(a_third(cli, "--short-side 8")[1], np.asarray(expected), atol=1e-5)


def test_an_enlarged_depth_map_repeats_its_values(cli):
    depth = np.where(pixels(6, 8) > 99, 4000, 0).astype("u2")
    save_image("images/a.png", photo(6, 8))
    save_image("targets/a.png", depth)
    run(cli, f"{BUILD} --height 12 --width 16")
    assert_same(Reader("x", targets="y")[0].label, depth.repeat(2, 0).repeat(2, 1).astype("f4"))


@pytest.mark.parametrize("route", ["--short-side 8", "load"])
@pytest.mark.parametrize("levels", [256, 20])
def test_a_deep_gray_photo_with_black_in_it_is_scaled_as_its_image_is(cli, route, levels):
    gray = pixels(24, 33).astype("u2") % levels * 257
    gray[::2, ::4] = 0
    save_image("images/a.png", gray)
    save_image("targets/a.png", gray)
    [image], target = a_third(cli, route, "--gray --float")
    expected = Image.fromarray(gray.astype("f4")).resize((11, 8), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(target, np.asarray(expected), atol=0.5)
    np.testing.assert_allclose(target, image, atol=0.5)


def build_with(cli, target):
    save_image("images/a.png", photo(24, 33))
    Path("targets").mkdir()
    np.save("targets/a.npy", target)
    run(cli, BUILD)
    return Reader("x", targets="y")


def test_the_holes_of_a_flow_field_do_not_spread(cli):
    flow = pixels(24, 33, 2).astype("f4")
    flow[::2, ::4] = np.nan
    shrink = Transform(train=False, resize=(8, 11))
    [(_, [target])] = build_with(cli, flow).batches(1, transform=shrink)
    assert_same(target, flow[1::3, 1::3].transpose(2, 0, 1))


def test_torchvision_invents_no_depths(cli):
    require_module("torch")
    v2 = pytest.importorskip("torchvision.transforms.v2")
    depth = np.where(pixels(24, 33) > 99, 4000, 0).astype("f4")
    _, target = caffedb.torch.Dataset(build_with(cli, depth), v2.Resize((48, 66)))[0]
    assert_same(target.numpy(), depth.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize(("lowest", "expected"), [(0, "Mask"), (500, "Image")])
def test_a_step_that_scales_gets_holes_as_a_mask(cli, monkeypatch, lowest, expected):
    tensor, seen = require_module("torch").Tensor, []
    members = {"__new__": lambda cls, data: data.as_subclass(cls)}
    wrappers = {name: type(name, (tensor,), members) for name in ("Image", "Mask")}
    monkeypatch.setitem(sys.modules, "torchvision.tv_tensors", SimpleNamespace(**wrappers))

    class Resize:
        __module__ = "torchvision.transforms.v2"

        def __call__(self, image, target):
            seen.append(type(target).__name__)
            return image, target

    depth = np.where(pixels(24, 33) > 99, 4000, lowest).astype("f4")
    caffedb.torch.Dataset(build_with(cli, depth), Resize())[0]
    assert seen == [expected]
