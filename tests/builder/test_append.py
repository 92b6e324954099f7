import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import caffedb

from pairs import class_of_each
from support import (
    assert_same,
    datum_bytes,
    lmdb_items,
    needs,
    photo,
    pixels,
    require_module,
    save_image,
    write_lmdb,
    write_mnist,
)

IN_ORDER = "build", "images", "--no-shuffle"


def arrays(count, seed=0, shape=(1, 3, 3), **options):
    images = pixels(count, *shape, seed=seed)
    return caffedb.sources.arrays(images, np.arange(count), layout="chw", **options)


def folder(root, *names):
    for name in names:
        save_image(f"{root}/{name}", photo(4, 5, seed=sum(name.encode())))
    return root


def test_old_records_stay_and_numbering_goes_on(cli, here):
    old = [(b"%05d" % n, datum_bytes(pixels(1, 28, 28, seed=n), n, encoded=False)) for n in (3, 41)]
    write_lmdb("db", old)
    images, labels = write_mnist(here / "in", 30)
    options = ("--shuffle", "--limit", 7, "--mean-out", "mean.npy")
    assert "all 9 records" in cli("build", "mnist", "in", "db", "--append", *options).out
    order = np.random.RandomState([0, 0, 0, 0]).permutation(30)[:7]
    new = [(b"%05d" % n, datum_bytes(images[i], int(labels[i]))) for n, i in enumerate(order, 42)]
    assert lmdb_items("db") == old + new
    cli("build", "mnist", "in", "db", "--append", "--mean-out", "mean.npy")
    everything = caffedb.Reader("db", verify=True).read().images
    assert len(everything) == 39
    assert_same(caffedb.load_mean("mean.npy"), everything.mean(axis=0).astype("f4"))


@pytest.mark.parametrize("options", [{"shards": 3}, {"backend": "leveldb"}])
def test_shards_and_the_backend_stay(options):
    require_module("plyvel" if "backend" in options else "lmdb")
    caffedb.build(arrays(5), "db", **options)
    assert caffedb.build(arrays(2, seed=1), "db", append=True).count == 7
    assert caffedb.Reader("db", verify=True).labels.tolist() == [0, 1, 2, 3, 4, 0, 1]
    assert os.path.exists("db/part-00002" if "shards" in options else "db/CURRENT")


def test_classes_keep_their_numbers_and_labels_grow_in_step(cli):
    cli(*IN_ORDER, folder("a", "cat/1.png", "dog/2.png"), "db", "--labels-out", "labels")
    folder("b", "ant/3.png", "dog/4.png", "dog/6.png")
    Path("b/dog/5.png").write_bytes(b"")
    cli(*IN_ORDER, "b", "db", "--labels-out", "labels", "--append", "--skip-bad")
    db = caffedb.Reader("db", targets="labels", verify=True)
    assert db.class_names == ["cat", "dog", "ant"]
    assert db.keys()[2:] == [b"00000002_ant/3.png", b"00000003_dog/4.png", b"00000005_dog/6.png"]
    assert db.labels.tolist() == db.read().labels[:, 0].tolist() == [0, 1, 2, 1, 1]


def test_merging_lists_of_classes_that_extend(cli):
    Path("classes").write_text("cat\ndog\nant\n")
    cli(*IN_ORDER, folder("a", "cat/1.png", "dog/2.png"), "first")
    cli(*IN_ORDER, folder("b", "ant/3.png", "dog/4.png"), "second", "--classes", "classes")
    cli("copy", "first", "second", "merged")
    cli("copy", "second", "first", "--append")
    assert lmdb_items("first") == lmdb_items("merged")
    for path in ("first", "merged"):
        assert caffedb.Reader(path).class_names == ["cat", "dog", "ant"]
        assert caffedb.Reader(path).labels.tolist() == [0, 1, 2, 1]


def test_a_database_of_caffes_takes_named_classes_once_its_own_have_names(cli):
    write_lmdb("db", [(b"00000000_tom.png", datum_bytes(pixels(3, 4, 5), 1, encoded=False))])
    build = *IN_ORDER, folder("b", "ant/3.png", "dog/4.png")
    cli.refuses(*build, "db", "--append", saying=["db has numbers without names", "--classes"])
    Path("classes").write_text("dog\ncat\n")
    cli("copy", "db", "named", "--classes", "classes")
    cli(*build, "named", "--append")
    assert class_of_each("named") == ["cat", "ant", "dog"]


def test_what_is_refused(cli):
    build = ("build", "images", folder("a", "cat/1.png"), "db")
    cli.refuses(*build, "--append", saying=["no database", "--append"])
    cli(*build, "--mean-out", "db/mean.binaryproto")
    cli.refuses(*build, "--append", saying=["out of date", "--mean-out"])
    os.remove("db/mean.binaryproto")
    cli.refuses(*build, "--append", "--overwrite", saying=["choose one"], status=2)
    cli.refuses(*build, "--append", "--gray", saying=["1.png gives 1x4x5", "are 3x4x5"])
    cli.refuses(
        *build, "--append", "--encode", "png", "--height", 2, "--width", 2, saying=["3x2x2"]
    )
    cli.refuses(*build, "--append", "--channel-order", "rgb", saying=["db is BGR", "is RGB"])
    cli.refuses(*build, "--append", "--labels-out", "none", saying=["none: there is no database"])
    Path("notes").write_text("mine")
    cli.refuses(*build, "--append", "--mean-out", "notes", saying=["no mean"])
    for key in (b"99999", b"cat.png"):
        shutil.rmtree("db")
        write_lmdb("db", [(key, datum_bytes(pixels(3, 4, 5), 0))])
        cli.refuses(*build, "--append", saying=["would not sort last", "caffedb copy"])


def test_a_stopped_append_leaves_the_old_one_and_is_never_done_twice(cli, here):
    write_mnist(here / "in", 3000)
    cli("build", "mnist", "in", "db", "--limit", 50)
    shutil.copytree("db", "unbroken")
    old = lmdb_items("db")

    def stop(done, total):
        if done > 1500:
            raise KeyboardInterrupt

    with pytest.warns(caffedb.DataWarning, match="resume=True"), pytest.raises(KeyboardInterrupt):
        caffedb.build(caffedb.sources.mnist("in"), "db", append=True, shuffle=True, progress=stop)
    assert lmdb_items("db") == old
    options = ("--append", "--shuffle")
    cli("build", "mnist", "in", "unbroken", *options)
    assert cli("build", "mnist", "in", "db", *options, "--resume").err == ""
    again = cli("build", "mnist", "in", "db", *options, "--resume")
    assert (again.out[:22], again.err) == ("Nothing was left to do", "")
    assert lmdb_items("db") == lmdb_items("unbroken")


def test_a_label_database_that_a_kill_left_ahead(cli):
    build = *IN_ORDER, folder("a", "cat/1.png", "dog/2.png"), "db", "--labels-out", "labels"
    cli(*build)
    shutil.copytree("db", "before")
    cli(*build, "--append")
    shutil.rmtree("db")
    os.rename("before", "db")
    cli(*build, "--append")
    assert caffedb.Reader("db", targets="labels").read().labels[:, 0].tolist() == [0, 1, 0, 1]


@needs("replacing an open file")
def test_an_append_never_undoes_another():
    caffedb.build(arrays(2), "db")
    caffedb.build(arrays(3), "other")

    def replace_it(done, total):
        if os.path.exists("other"):
            for name in os.listdir("other"):
                os.replace(f"other/{name}", f"db/{name}")
            os.rmdir("other")

    with pytest.raises(caffedb.ExistsError, match="replaced meanwhile"):
        caffedb.build(arrays(4), "db", append=True, progress=replace_it)
    assert len(caffedb.Reader("db")) == 3


@pytest.mark.parametrize("seed", range(5))
def test_a_chain_of_selects_relabels_and_appends_agrees_with_a_list(cli, seed):
    rng, classes = random.Random(seed), ["cat", "dog", "ant", "bee"]
    model, count = [], 0

    def new_files():
        nonlocal count
        names = sorted(f"{rng.choice(classes)}/{number}.png" for number in range(count, count + 4))
        count += 4
        model.extend((name, name[:3]) for name in names)
        return folder(f"root{count}", *names)

    def copy(*options):
        cli("copy", "db", "next", *options)
        shutil.rmtree("db")
        os.rename("next", "db")

    cli(*IN_ORDER, new_files(), "db")
    for _ in range(12):
        step, (name, own) = rng.choice(["append", "without", "label", "relabel"]), rng.choice(model)
        if step == "append" or len(model) < 2:
            cli(*IN_ORDER, new_files(), "db", "--append")
        elif step == "without":
            Path("names").write_text(name)
            copy("--without", "names")
            model = [record for record in model if record[0] != name]
        elif step == "label":
            wanted = {own, rng.choice(model)[1], rng.choice(model)[1]}
            copy(*[word for label in sorted(wanted) for word in ("--label", label)])
            model = [record for record in model if record[1] in wanted]
        else:
            label = rng.choice(caffedb.Reader("db").class_names)
            Path("names").write_text(f"{name} {label}")
            copy("--relabel", "names")
            model = [(file, label if file == name else old) for file, old in model]
        db = caffedb.Reader("db", channel_order="rgb", verify=True)
        assert [(key[9:].decode(), db.class_names[label]) for key, _, label in db] == model
        for key, image, _ in db:
            assert_same(image.transpose(1, 2, 0), photo(4, 5, seed=sum(key[9:])))
        db.close()
