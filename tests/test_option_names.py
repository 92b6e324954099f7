"""An option is declared once. A message names it as its caller would write it."""

import ast
import inspect
import pickle
import re

import click
import numpy as np
import pytest

import caffedb
from caffedb import sources
from caffedb.cli import caffedb as root

from support import ROOT, photo, require_module, save_image, words_of, write_mnist


def test_python_gets_the_keyword_before_and_after_a_command_gets_the_flag(cli, here):
    write_mnist(here / "in")
    caffedb.build(sources.mnist("in"), "db")
    for _ in range(2):
        with pytest.raises(caffedb.ExistsError, match=r"with overwrite=True$"):
            caffedb.build(sources.mnist("in"), "db")
        cli.refuses("build", "mnist", "in", "db", saying=["with --overwrite\n"])


def test_so_it_is_on_the_threads_of_a_build(cli):
    require_module("cv2")
    save_image("root/a/0.png", np.dstack([photo(), photo()[..., 0]]))
    with pytest.raises(caffedb.DataError, match=r"alpha='white'.*skip_bad=True"):
        caffedb.build(sources.images("root", no_labels=True), "db", workers=2)
    words = "build images root db --no-labels --workers 2"
    cli.refuses(*words.split(), saying=["--alpha white", "--skip-bad"])


def test_a_value_out_of_range_is_named_in_both_ways(cli, here):
    write_mnist(here / "in")
    with pytest.raises(caffedb.UsageError, match=r"^max_pixels must be from 1 to"):
        sources.images("in", max_pixels=2**31)
    cli.refuses(
        "build",
        "images",
        "in",
        "db",
        "--max-pixels",
        2**31,
        saying=["Error: --max-pixels must be"],
        status=2,
    )


@pytest.mark.parametrize("kind", ["mnist", "cifar", "arrays", "images"])
def test_each_flag_of_a_build_is_a_keyword_with_the_same_default_and_help(kind):
    source = getattr(sources, kind)
    keywords = {
        **inspect.signature(source).parameters,
        **inspect.signature(caffedb.build).parameters,
    }
    for flag in root.commands["build"].commands[kind].params:
        if isinstance(flag, click.Option):
            assert flag.default == keywords[flag.name].default
            assert f"\n{flag.name}: {flag.help[:9]}" in source.__doc__ + caffedb.build.__doc__


@pytest.mark.parametrize(
    ("command", "only_flags", "only_keywords"),
    [
        ("split", "", "groups progress"),
        ("duplicates", "", "progress"),
        ("export", "", "channel_order progress"),
        ("browse", "no_open", "open"),
        ("info", "as_json", "progress"),
        ("verify", "as_json", "progress"),
        ("download", "", "progress"),
    ],
)
def test_a_tool_has_the_same_options_in_both_places(command, only_flags, only_keywords):
    parameters = inspect.signature(getattr(caffedb, command)).parameters.values()
    keywords = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    flags = {
        flag.name: flag.default
        for flag in root.commands[command].params
        if isinstance(flag, click.Option)
    }
    assert flags.keys() - keywords.keys() == set(only_flags.split())
    assert keywords.keys() - flags.keys() == set(only_keywords.split())
    for name in flags.keys() & keywords.keys():
        assert flags[name] == keywords[name], name


def test_show_and_grid_check_a_number_alike_before_they_open_anything(cli):
    with pytest.raises(caffedb.UsageError, match=r"^tile must be from 32 to 4096, not 8$"):
        caffedb.grid("missing", tile=8)
    words = "Error: --tile must be from 32 to 4096, not 8"
    cli.refuses("show", "missing", "--tile", 8, saying=[words], status=2)


def test_a_mean_without_a_channel_order_names_the_option_that_the_caller_has(cli):
    caffedb.save_mean("mean.npy", np.zeros((3, 4, 4)))
    with pytest.raises(caffedb.DataError, match=r"with channel_order=$"):
        caffedb.grid("mean.npy")
    cli.refuses("show", "mean.npy", saying=["with --stored-order"])


def test_the_functions_behave_as_plain_ones_do():
    assert pickle.loads(pickle.dumps(sources.arrays)) is sources.arrays
    assert len(sources.arrays(images=np.zeros((3, 5, 5), "u1"), labels=[0, 1, 2])) == 3
    assert pickle.loads(pickle.dumps(caffedb.split)) is caffedb.split
    with pytest.raises(TypeError, match=r"images\(\) got an unexpected keyword argument 'grey'"):
        sources.images("root", grey=True)
    with pytest.raises(TypeError, match="too many positional"):
        sources.mnist("in", "test")


def test_every_option_that_a_message_names_exists():
    def flags(command):
        yield from (flag for parameter in command.params for flag in parameter.opts)
        for child in getattr(command, "commands", {}).values():
            yield from flags(child)

    text = "".join(path.read_text("utf-8") for path in ROOT.glob("caffedb/**/*.py"))
    named = set(re.findall(r"""\boption\(['"](\w+)['"]""", text))
    in_python = set(
        re.findall(
            r"^ +(\w+): .* = |^- `(\w+)`", (ROOT / "docs/reference.md").read_text("utf-8"), re.M
        )
    )
    known = {flag[2:].replace("-", "_") for flag in flags(root)} | {a or b for a, b in in_python}
    assert len(named) > 50
    assert named - known == set()


def test_no_option_is_spelt_at_import_when_the_caller_is_not_yet_known():
    def calls(node):
        if isinstance(node, ast.Call):
            yield ast.unparse(node.func)
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            for child in ast.iter_child_nodes(node):
                yield from calls(child)

    for path in ROOT.glob("caffedb/**/*.py"):
        called = calls(ast.parse(path.read_text("utf-8")))
        assert not [name for name in called if name == "option" or name.endswith("_advice")], path


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a-mask.png", "--mask-suffix=-mask"), ("a_mask.png", "--mask-suffix _mask")],
)
def test_a_value_in_advice_is_not_taken_for_a_flag(cli, name, advice):
    require_module("cv2")
    save_image("root/x/a.png", photo())
    save_image(f"root/x/{name}", photo()[..., 0] // 128)
    cli.refuses("build", "images", "root", "db", saying=[f"give {advice} and"])
    cli("build", "images", "root", "db", *advice.split(), "--labels-out", "masks")


def test_a_value_in_advice_is_quoted_for_the_shell(cli, here):
    write_mnist(here / "in")
    cli("build", "mnist", "in", "my db", "--mean-out", "my db/mean.binaryproto")
    error = cli.refuses("build", "mnist", "in", "my db", "--append", saying=["--mean-out"]).err
    advice = re.search("again with (.*), or move", error)[1]
    cli("build", "mnist", "in", "my db", "--append", *words_of(advice))


def test_numpys_scalars_mean_what_pythons_do():
    require_module("cv2")
    save_image("root/a/0.png", photo())
    source = sources.images("root", height=np.int64(8), width=np.uint8(8), gray=np.True_)
    caffedb.build(source, "db", seed=np.int64(3), shards=np.int64(1))
    same = sources.images("root", height=8, width=8, gray=True)
    assert caffedb.build(same, "db", seed=3, shards=1, resume=True).was_finished


def test_none_is_no_value_for_an_option_that_has_a_default(here):
    write_mnist(here / "in")
    with pytest.raises(caffedb.UsageError, match="backend must be one of"):
        caffedb.build(sources.mnist("in"), "db", backend=None)


def test_another_seed_is_another_build(cli, here):
    write_mnist(here / "in")
    build = "build", "mnist", "in", "db", "--shuffle", "--resume"
    cli(*build)
    cli.refuses(*build, "--seed", 1, saying=["already exists"])


def test_the_help_names_other_options_as_flags(cli):
    words = " ".join(cli("build", "images", "--help").out.split())
    assert "Resize to this height. It needs --width." in words
    assert "Resize to this height. It needs `width`." in sources.images.__doc__
