"""The tests that need Ray. test_ray.py runs them; they refuse to run beside a real network."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from archive_files import image, tar_bytes, write_files, zip_bytes

import caffedb
import caffedb.builder._shard

from support import (
    LISTED,
    ROOT,
    assert_same,
    photo,
    pixels,
    records,
    run_page,
    save_image,
    write_cifar10,
    write_listed,
    write_mnist,
)

LINKS = subprocess.getoutput("ip -brief link show up").splitlines()
assert [link.split()[0] for link in LINKS] == ["lo"]

import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module", autouse=True)
def address():
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(cluster.address)
        assert len(ray.nodes()) == 2
        yield cluster.address
    finally:
        ray.shutdown()
        cluster.shutdown()


def assert_same_build(a="db", b="local"):
    assert records(a) == records(b)
    assert_same(*(caffedb.load_mean(f"{path}/mean.binaryproto") for path in (a, b)))


def outputs(path):
    return [path, "--mean-out", f"{path}/mean.binaryproto", "--shuffle"]


@pytest.mark.parametrize(
    "words",
    ["build mnist in", "build cifar in", "build arrays x.npz", "copy plain", " ".join(LISTED)],
)
def test_records_and_mean_equal_one_process(cli, here, address, words):
    write_mnist(here / "in", 500, zipped=True)
    write_cifar10(here / "in")
    write_listed(20)
    np.savez("x.npz", x=pixels(50, 3, 5, 6) / np.float32(3), y=np.arange(50))
    cli("build", "mnist", "in", "plain")
    cli(*words.split(), *outputs("local"))
    cli(*words.split(), *outputs("db"), "--shards", 5, "--ray", address)
    assert_same_build()
    assert sorted(os.listdir("db")) == ["mean.binaryproto", *(f"part-0000{i}" for i in range(5))]
    assert (
        cli("mean", "db", "again", "--ray", address).out
        == cli("mean", "local", "again", "--overwrite").out
    )
    assert_same(caffedb.compute_mean("db", ray=address), caffedb.load_mean("again"))


@pytest.mark.parametrize("root", ["x.zip", "x.tar", "x.tgz", "shards"])
def test_workers_read_archives_for_themselves(cli, address, root):
    files = {f"{i % 3}/{i}.png": image(i) for i in range(12)}
    write_files({"x.zip": zip_bytes(files), "x.tar": tar_bytes(files)})
    write_files({"x.tgz": tar_bytes(files, "w:gz")})
    for i in range(6):
        sample = {f"{i}.png": image(i), f"{i}.cls": b"%d" % i}
        write_files({f"shards/{i}.tgz": tar_bytes(sample, "w:gz")})
    cli("build", "images", root, *outputs("local"))
    cli("build", "images", root, *outputs("db"), "--shards", 3, "--ray", address)
    assert_same_build()


def test_the_command_joins_the_cluster_by_itself(here, address):
    write_mnist(here / "in")
    command = [sys.executable, "-m", "caffedb", "build", "mnist", "in", "db", "--shards", "2"]
    assert subprocess.check_output([*command, "--ray", address]) == b"Wrote 30 records to db\n"


def write_long_list():
    write_listed(7, size=(300, 300))
    Path("list.txt").write_text("".join(f"{i % 7}.png {i}\n" for i in range(1500)))
    return [*LISTED, "--height", 64, "--width", 64]


def test_a_worker_killed_in_the_middle(cli, here, address):
    build, killed = write_long_list(), []

    def kill_a_writer():
        # The process that has an attempt's file open is a worker of this test's own cluster.
        deadline = time.monotonic() + 60
        while not killed and time.monotonic() < deadline:
            for link in Path("/proc").glob("[0-9]*/fd/*"):
                with contextlib.suppress(OSError):
                    if not killed and os.readlink(link).startswith(
                        f"{here}/.db.caffedb-staging/attempt-"
                    ):
                        os.kill(int(link.parts[2]), signal.SIGKILL)
                        killed.append(link)

    killer = threading.Thread(target=kill_a_writer)
    killer.start()
    cli(*build, *outputs("db"), "--shards", 3, "--ray", address)
    killer.join()
    cli(*build, *outputs("local"))
    assert killed
    assert_same_build()


def test_doubled_tasks_do_no_harm(cli, address, monkeypatch):
    build, real = write_long_list(), caffedb.builder._shard.cluster_map

    def twice(ray, function, reopen, items, cores, stop):
        doubled = [item for item in items for _ in range(2)]
        yield from list(real(ray, function, reopen, doubled, cores))[::2]

    monkeypatch.setattr(caffedb.builder._shard, "cluster_map", twice)
    on_ray = ("--shards", 2, "--ray", address)
    cli(*build, *outputs("db"), "--limit", 600, "--labels-out", "labels", *on_ray)
    cli(*build, *outputs("local"), "--limit", 600)
    assert_same_build()
    assert caffedb.Reader("labels").keys() == caffedb.Reader("db").keys()


def test_resume_keeps_finished_shards_and_skips_are_reported(cli, address):
    write_listed(40)
    good = Path("root/39.png").read_bytes()
    Path("root/39.png").write_bytes(b"")
    on_ray = ("--shards", 4, "--ray", address)
    assert "root/39.png: the file is empty" in cli(*LISTED, "skipping", "--skip-bad", *on_ray).err
    build = (*LISTED, "db", "--mean-out", "db/mean.binaryproto", *on_ray)
    outcome = cli.run(*build)
    assert outcome.status == 1
    assert "line 40" in outcome.err
    assert "--resume" in outcome.err
    shard = (
        f"part-{sorted(Path('.db.caffedb-staging').glob('journal-*.json'))[0].stem[-5:]}/data.mdb"
    )
    kept = os.stat(f".db.caffedb-staging/new/{shard}").st_mtime_ns
    Path("root/39.png").write_bytes(good)
    cli(*build, "--resume")
    cli(*LISTED, "local", "--mean-out", "local/mean.binaryproto")
    assert os.stat(f"db/{shard}").st_mtime_ns == kept
    assert_same_build()


def test_what_workers_cannot_reach(here, address):
    source = caffedb.sources.arrays(pixels(4, 2, 2), range(4))
    with pytest.raises(caffedb.UsageError, match="cannot be sent to Ray workers"):
        caffedb.build(source, "db", shards=2, ray=address)
    # Only this process has the folder: it is mounted in a namespace that the workers are not in.
    write_listed()
    os.rename("root", "real")
    os.mkdir("root")
    command = ["-m", "caffedb", *LISTED, "db", "--skip-bad", "--shards", "2", "--ray", address]
    private = ["unshare", "--mount", "sh", "-c", 'mount --bind real root && exec "$@"', "sh"]
    done = subprocess.run([*private, sys.executable, *command], capture_output=True, text=True)
    assert (done.returncode, "cannot see the input" in done.stderr) == (1, True), done.stderr
    assert sorted(os.listdir()) == ["list.txt", "real", "root"]


def test_ray_data_there_and_back(cli, here):
    images, labels = write_mnist(here / "in", 300)
    cli("build", "mnist", "in", "db", "--shards", 2)
    dataset = caffedb.ray.read("db", override_num_blocks=5)
    batch = dataset.take_batch(1000)
    assert_same(batch["image"], images)
    assert_same(batch["label"], labels.astype("i8"))
    assert list(batch["key"]) == caffedb.Reader("db").keys()
    assert caffedb.ray.write(dataset, "back").count == 300
    assert records("back") == records("db")

    report = caffedb.ray.write(
        dataset.sort("label"), "sorted", shards=3, class_names=list("0123456789"), mean_out="mean"
    )
    assert [record[2] for record in records("sorted")] == sorted(labels)
    assert sorted(r[1:] for r in records("sorted")) == sorted(r[1:] for r in records("db"))
    assert_same(report.mean, images.mean(axis=0).astype("f4"))
    with pytest.raises(caffedb.DataError, match="columns image and label"):
        caffedb.ray.write(ray.data.range(3), "wrong")


def test_ray_data_with_different_sizes():
    with caffedb.Writer("db") as out:
        for side in (4, 5, 6):
            out.write_encoded(save_image("x.png", photo(side, side)).read_bytes(), side)
    with pytest.warns(caffedb.DataWarning, match="only with a crop"):
        caffedb.ray.write(caffedb.ray.read("db", override_num_blocks=1), "raw")
    assert records("raw") == records("db")


def test_the_docs_example(cli, here):
    write_listed(300)
    os.rename("root", "photos")
    os.rename("list.txt", "train.txt")
    page = (ROOT / "docs/building.md").read_text("utf-8")
    section = page[page.index("## Build on a Ray cluster") :]
    Path("section.md").write_text(section, "utf-8")
    run_page(cli, Path("section.md").absolute())
    assert len(caffedb.Reader("flipped_lmdb")) == 300
