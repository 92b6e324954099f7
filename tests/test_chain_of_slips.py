"""Random work on databases of every kind, by a tired user, beside a plain model.

After each step, either it was refused and nothing changed, or every record still has its own
image, target and names. An image's first two pixels give its number, and the model knows the
target of each number by name. A warning excuses nothing: only the result counts.
"""

import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from promises.slips import add_a_stray_comma, flip, kill_with, touch, write

import caffedb

from pairs import kill_after, write_ssd
from support import FULL, WINDOWS, pixels, save_image, snapshot

NAMES = ["cat", "dog", "10", "2", "café"]
COLUMNS = ["x", "y", "z"]
KINDS = ["class", "class pair", "vector", "mask", "image", "boxes", "keypoints"]
STATED = {kind: ["--target-kind", kind] for kind in ("vector", "keypoints")}


@dataclass(frozen=True)
class Set:
    """One database, or a pair."""

    kind: str
    images: str
    has_file_names: bool
    numbers: Counter

    @property
    def labels(self):
        return None if self.kind in ("class", "boxes") else f"{self.images}_y"

    @property
    def paths(self):
        return [self.images, self.labels] if self.labels else [self.images]


def picture(number):
    image = np.full((1, 4, 4), number % 251, np.uint8)
    image[0, 0, :2] = divmod(number, 256)
    return image


def number_of(record):
    return int(record.image[0, 0, 0]) * 256 + int(record.image[0, 0, 1])


def target_of(number, kind):
    rng = random.Random(number)
    if kind == "vector":
        return {column: float(rng.randrange(99)) for column in COLUMNS}
    if kind == "keypoints":
        return {name: [float(rng.randrange(4)), 3.0] for name in NAMES}
    if kind == "image":
        return float(number)
    return rng.choices(NAMES, k={"mask": 4, "boxes": 2}.get(kind, 1))


class Chain:
    def __init__(self, cli, here, seed):
        self.cli, self.here, self.random = cli, here, random.Random(seed)
        self.paths, self.numbers = (f"p{n}" for n in count()), count()
        self.kinds = [KINDS[seed % len(KINDS)]] * 3 + self.random.sample(KINDS, 1)
        self.sets, self.checked = {}, {}

    # The inputs. Each has its own order of names.

    def new_input(self, kind, has_file_names, root=None, size=4):
        """The start of a command, and the numbers of its records."""
        root, numbers = root or next(self.paths), [next(self.numbers) for _ in range(size)]
        names = self.random.sample(*((COLUMNS, 3) if kind == "vector" else (NAMES, 5)))
        targets = [target_of(number, kind) for number in numbers]
        if kind == "boxes":
            names = ["background", *names]
            labels = [list(map(names.index, target)) for target in targets]
            write_ssd(root, zip(map(picture, numbers), labels, strict=True), names)
            return ["copy", root], Counter(numbers)
        write = self.write_files if has_file_names else self.write_arrays
        return write(kind, root, numbers, targets, names), Counter(numbers)

    def write_arrays(self, kind, root, numbers, targets, names):
        if kind in STATED:
            labels = [[target[name] for name in names] for target in targets]
        elif kind == "image":
            labels = [np.full((4, 4), target) for target in targets]
        else:
            rows = [list(map(names.index, target)) for target in targets]
            labels = [np.tile(row, (4, 1)) if kind == "mask" else row[0] for row in rows]
        images = np.stack(list(map(picture, numbers)))
        named = {"class_names": names} if kind != "image" else {}
        np.savez(f"{root}.npz", images=images, labels=labels, keys=numbers, **named)
        return ["build", "arrays", f"{root}.npz", "--layout", "chw", *STATED.get(kind, [])]

    def write_files(self, kind, root, numbers, targets, names):
        shutil.rmtree(root, ignore_errors=True)
        command, lines = ["build", "images", f"{root}/in", "--gray"], []
        for row, (number, target) in enumerate(zip(numbers, targets, strict=True)):
            save_image(f"{root}/in/{row}.png", picture(number)[0])
            if kind == "mask":
                mask = np.tile(np.uint8(list(map(names.index, target))), (4, 1))
                save_image(f"{root}/masks/{row}.png", mask)
            cells = np.ravel([target[name] for name in names]) if kind in STATED else target
            lines.append(",".join(map(str, [f"{row}.png", *cells])))
        points = [f"{name}_{axis}" for name in names for axis in "xy"]
        header = ",".join(["path", *{"vector": names, "keypoints": points}.get(kind, ["label"])])
        Path(root, "list").write_text("\n".join([header, *lines]), "utf-8")
        Path(root, "classes").write_text("\n".join(names), "utf-8")
        command += ["--masks", f"{root}/masks"] if kind == "mask" else ["--list", f"{root}/list"]
        return command + STATED.get(kind, ["--classes", f"{root}/classes"])

    def more_for(self, dataset, **options):
        return self.new_input(dataset.kind, dataset.has_file_names, **options)

    # The steps.

    def build(self):
        kind = self.random.choice(self.kinds)
        has_file_names = kind not in ("image", "boxes") and self.random.random() < 0.5
        command, numbers = self.new_input(kind, has_file_names)
        new = Set(kind, next(self.paths), has_file_names, numbers)
        self.cli(*command, *self.outputs(new), *self.options())
        self.sets[new.images] = new
        return new

    def append(self):
        dataset = self.any_set()
        command, numbers = self.more_for(dataset)
        self.cli(*command, *self.outputs(dataset), "--append", *self.options())
        self.grow(dataset, numbers)

    def append_with_a_slip(self):
        dataset, other = self.any_set(), self.any_set()
        command, numbers = self.more_for(self.random.choice([dataset, dataset, other]))
        outputs = self.random.choice(
            [
                [dataset.images, "--labels-out", other.paths[-1]],
                [dataset.paths[-1], "--labels-out", dataset.images],
                [dataset.images],
                [dataset.paths[-1]],
                self.outputs(dataset),
            ]
        )
        if "--gray" in command and self.random.random() < 0.2:
            command.remove("--gray")
        if not self.attempt([*command, *outputs, "--append"]):
            return
        self.grow(dataset, numbers)
        if dataset.labels and outputs != self.outputs(
            dataset
        ):  # Two copies of one half are as good.
            assert outputs == [dataset.images, "--labels-out", other.labels]
            self.check(self.sets.pop(dataset.images), targets=other.labels)
            del self.sets[other.images]
            self.build()

    def append_changed_files(self):
        dataset, inbox = self.any_set(), next(self.paths)
        if dataset.kind == "boxes":
            return
        state = self.random.getstate()
        for _ in range(2):
            self.random.setstate(state)  # The same names in the same order, for other images.
            command, numbers = self.more_for(dataset, root=inbox, size=1)
            append = [*command, *self.outputs(dataset), "--append"]
            if not self.attempt([*append, "--resume"]):
                self.cli(*append)
            self.cli(*append, "--resume")
            self.grow(self.sets[dataset.images], numbers)

    def resume_a_finished_append_of_touched_files(self):
        dataset, inbox = self.any_set(), next(self.paths)
        command, numbers = self.more_for(dataset, root=inbox)
        append = [*command, *self.outputs(dataset), "--append", "--resume"]
        self.cli(*append)
        self.grow(dataset, numbers)
        for name in ("{}.npz", "{}/in/0.png", "{}/data.mdb"):
            with suppress(FileNotFoundError):
                touch(name.format(inbox))
        self.attempt(append)

    def append_halves_apart(self):
        dataset, other = self.any_set(), self.any_set()
        if other is dataset:
            return
        if dataset.labels:
            for half in (0, -1):
                assert not self.attempt(
                    ["copy", other.paths[half], dataset.paths[half], "--append"]
                )
        if self.attempt(["copy", *self.inputs(other), *self.outputs(dataset), "--append"]):
            self.grow(dataset, other.numbers)

    def mix_in_other_meanings(self):
        """Images without labels, numbers without names, and columns of other names."""
        dataset, root, other = self.any_set(), next(self.paths), next(self.paths)
        save_image(f"{root}/0.png", picture(0)[0])
        command = ["build", "images", root, "--gray"]
        assert not self.attempt([*command, "--no-labels", dataset.images, "--append"])
        Path("list").write_text("0.png 1")
        self.cli(*command, other, *self.random.choice([["--no-labels"], ["--list", "list"]]))
        assert not self.attempt(["copy", *self.random.sample([dataset.images, other], 2), "mixed"])
        assert not self.attempt(["copy", dataset.images, other, "--append"])
        Path("list").write_text("path,x,y,weight\n0.png,0.5,0.5,0.5")
        assert not self.attempt([*command, "--list", "list", *self.outputs(dataset), "--append"])

    def kill_an_append(self):
        if WINDOWS:  # It lacks fork.
            return
        dataset, other = self.any_set(), self.any_set()
        command, numbers = self.more_for(dataset)
        append = [*command, *self.outputs(dataset), "--append"]
        kill_after(self.random.choice(dataset.paths), *append)
        if dataset.labels and other is not dataset:
            slip = [*command, other.images, "--labels-out", dataset.labels, "--append", "--resume"]
            assert not self.attempt(slip)
        self.cli(*append, "--resume")
        self.grow(dataset, numbers)

    def copy(self):
        """A merge, a shuffle or a selection."""
        dataset, other = self.any_set(), self.any_set()
        sources = self.random.choice([[dataset], [dataset, other]])
        new = replace(
            dataset, images=next(self.paths), numbers=sum((s.numbers for s in sources), Counter())
        )
        command = ["copy", *(s.images for s in sources), *self.options()]
        assert not (dataset.labels and self.attempt([*command, new.images]))
        if self.attempt([*command, *self.outputs(new)]):
            self.sets[new.images] = new
            self.select(new)
        else:
            assert len(sources) == 2

    def select(self, dataset):
        new, chosen = replace(dataset, images=next(self.paths)), self.random.sample(range(4), 3)
        db = caffedb.Reader(dataset.images, targets=dataset.labels)[chosen]
        caffedb.build(caffedb.sources.database(db), new.images, labels_out=new.labels)
        self.sets[new.images] = replace(new, numbers=Counter(map(number_of, db)))

    def take_the_wrong_half(self):
        """One that was shuffled alone, another pair's, or the images themselves."""
        dataset, path = self.any_set(), next(self.paths)
        if not dataset.labels:
            return
        self.cli("copy", dataset.labels, path, "--shuffle", "--seed", self.random.randrange(9))
        other = replace(dataset, images=next(self.paths))
        self.cli(*self.more_for(dataset, size=dataset.numbers.total())[0], *self.outputs(other))
        for images, targets in [
            (dataset.images, path),
            (dataset.images, other.labels),
            dataset.paths[::-1],
        ]:
            new = replace(dataset, images=next(self.paths))
            if self.attempt(["copy", images, "--targets", targets, *self.outputs(new)]):
                self.check(new)
        for targets in (path, other.labels):
            with suppress(caffedb.Error):
                self.check(dataset, targets=targets)

    def rework(self):
        """Other names and a padded size, and then back again in another order of names."""
        dataset = self.any_set()
        there, back = (replace(dataset, images=next(self.paths)) for _ in range(2))
        names = COLUMNS if dataset.kind == "vector" else NAMES
        forth = [] if dataset.kind == "image" else ["--rename", f"{names[0]}=spare"]
        size = ["--height", 4, "--width", 6, "--resize-mode", "pad", "--encode", "png"]
        self.cli(
            "copy", *self.inputs(dataset), *self.outputs(there), *forth, *size, *self.options()
        )
        order = self.random.sample(names, len(names))
        Path("order").write_text("\n".join(order), "utf-8")
        home = forth and ["--rename", f"spare={names[0]}", "--classes", "order"]
        size = ["--height", 4, "--width", 4, "--resize-mode", "crop", "--encode", "raw"]
        self.cli("copy", *self.inputs(there), *self.outputs(back), *home, *size)
        self.sets[back.images] = back

    def drop_duplicates(self):
        dataset, other = self.any_set(), self.any_set()
        Path("twins").write_text(self.cli("duplicates", dataset.images).out, "utf-8")
        new = replace(dataset, images=next(self.paths), numbers=Counter(set(dataset.numbers)))
        self.cli("copy", *self.inputs(dataset), *self.outputs(new), "--without", "twins")
        self.sets[new.images] = new
        leaks = self.cli("duplicates", new.images, other.images).out.splitlines()
        assert len(leaks) == len(new.numbers & other.numbers)

    def drop_leaks(self):
        """The test set has two of the images, under the keys of others."""
        dataset, test = self.any_set(), next(self.paths)
        alone = ["--no-targets"] if dataset.labels else []
        self.cli("copy", dataset.images, test, *alone, "--shuffle", "--limit", 2)
        leaked = set(map(number_of, caffedb.Reader(test)))
        clean = Counter({n: times for n, times in dataset.numbers.items() if n not in leaked})
        new = replace(dataset, images=next(self.paths), numbers=clean)
        command = ["copy", *self.inputs(dataset), "--without"]
        assert not self.attempt(
            [*command, test, *self.outputs(replace(dataset, images=test)), "--overwrite"]
        )
        self.cli(*command, test, *self.outputs(new))
        self.check(new)
        Path("leaks").write_text(self.cli("duplicates", test, dataset.images).out, "utf-8")
        if self.attempt([*command, "leaks", *self.outputs(new), "--overwrite"]):
            assert set(dataset.numbers - self.numbers_in(new.images)) == leaked

    def split(self):
        dataset = self.any_set()
        if self.random.random() < 0.5:
            twice = replace(
                dataset, images=next(self.paths), numbers=dataset.numbers + dataset.numbers
            )
            self.cli("copy", dataset.images, dataset.images, *self.outputs(twice))
            dataset = twice
        parts = [replace(dataset, images=next(self.paths)) for _ in range(2)]
        command = ["split", *self.inputs(dataset), *(part.images for part in parts)]
        command += ["--folds", 2, "--fold", 1]
        if dataset.labels:
            assert not self.attempt(command)
            command += ["--labels-out", *(part.labels for part in parts)]
        if not WINDOWS and self.random.random() < 0.5:
            outputs = [path for part in parts for path in part.paths]
            kill_with(self.random.randrange(1, len(outputs)), outputs, *command)
        self.cli(*command)
        found = [self.numbers_in(part.images) for part in parts]
        assert found[0] + found[1] == dataset.numbers
        assert not found[0] & found[1]
        for part, numbers in zip(parts, found, strict=True):
            self.sets[part.images] = replace(part, numbers=numbers)

    def export_and_build(self):
        dataset, out = self.any_set(), next(self.paths) + self.random.choice(["", ".tar"])
        if dataset.kind != "boxes":
            new = replace(dataset, images=next(self.paths))
            command = self.cli("export", *self.inputs(dataset), out).out.split("again: caffedb ")[1]
            paths = {"DB": new.images, "LABELS_DB": new.labels}
            self.cli(*(paths.get(word, word) for word in command.split()))
            self.sets[new.images] = new

    def write_over_other_files(self):
        dataset = self.any_set()
        np.save("labels.npy", np.arange(16))
        save_image("photo.png", picture(0)[0])
        append = [*self.more_for(dataset)[0], *self.outputs(dataset), "--append"]
        assert not self.attempt([*append, "--mean-out", "labels.npy"])
        assert not self.attempt(["show", dataset.images, "-o", "photo.png"])

    def copy_to_spoil(self):
        dataset = self.any_set()
        spoilt, new = (replace(dataset, images=next(self.paths)) for _ in range(2))
        self.cli("copy", *self.inputs(dataset), *self.outputs(spoilt))
        return spoilt, new

    def flip_a_bit(self):
        spoilt, new = self.copy_to_spoil()
        position = self.random.randrange(spoilt.numbers.total())
        record = caffedb.Reader(spoilt.images)[position]
        if spoilt.labels and self.random.random() < 0.5:
            flip(spoilt.labels, position, "label")
        else:
            flip(spoilt.images, position, record.image.tobytes())
        with pytest.raises(caffedb.DataError, match="checksum"):
            list(caffedb.Reader(spoilt.images, targets=spoilt.labels).batches(3))
        assert not self.attempt(["export", *self.inputs(spoilt), new.images])
        self.cli("copy", *self.inputs(spoilt), *self.outputs(new), "--skip-bad")
        self.check(replace(new, numbers=new.numbers - Counter([number_of(record)])))

    def edit_a_sidecar_badly(self):
        spoilt, new = self.copy_to_spoil()
        sidecar = Path(self.random.choice(spoilt.paths), "caffedb.json")
        mended = add_a_stray_comma(sidecar)
        command = ["copy", *self.inputs(spoilt), *self.outputs(new)]
        if not self.attempt(command):
            sidecar.write_text(mended, "utf-8")
            self.cli(*command)
        self.check(new)

    def work_in_colour(self):
        """The same colours are stored in either order, which is recorded or not."""
        rgb, made = pixels(2, 3, 4, 4, seed=next(self.numbers)), []
        for order, is_known in [("rgb", False), ("bgr", False), ("rgb", True), ("bgr", True)]:
            made.append((next(self.paths), order))
            stored = rgb if order == "rgb" else rgb[:, ::-1]
            write(made[-1][0], stored, channel_order=order if is_known else None)
        known = self.random.sample([path for path, _ in made[2:]], 2)
        pair = caffedb.Reader(known[0], channel_order="rgb", targets=known[1])
        assert np.array_equal(pair.read(), [rgb, rgb])
        for path, order in self.random.sample(made, 4):
            new, other = next(self.paths), self.random.choice(known)
            command = self.random.choice(
                [
                    ["copy", path, new, "--encode", "png"],
                    ["copy", path, new, "--channel-order", self.random.choice(["rgb", "bgr"])],
                    ["copy", path, other, new, "--limit", 2],
                    ["export", path, f"{new}.tar"],
                ]
            )
            if not (self.attempt(command) or self.attempt([*command, "--stored-order", order])):
                assert other in command
                continue
            if command[0] == "export":
                self.cli("build", "images", f"{new}.tar", new)
            assert np.array_equal(caffedb.Reader(new, channel_order="rgb").read().images, rgb)
            self.cli("mean", new, f"{new}.mean")
            transform = caffedb.Transform(train=False, mean=f"{new}.mean", channel_order="rgb")
            [(centred, _)] = caffedb.Reader(new).batches(2, transform=transform)
            assert np.array_equal(centred, rgb - rgb.mean(axis=0))

    # What the steps share.

    def inputs(self, dataset):
        """The targets are named, or left for the sidecar to give."""
        is_named = dataset.labels and self.random.random() < 0.5
        return [dataset.images, "--targets", dataset.labels] if is_named else [dataset.images]

    def numbers_in(self, images):
        return Counter(map(number_of, caffedb.Reader(images)))

    def any_set(self):
        return self.random.choice(
            [dataset for dataset in self.sets.values() if len(dataset.numbers) > 3]
        )

    def outputs(self, dataset):
        return (
            [dataset.images, "--labels-out", dataset.labels] if dataset.labels else [dataset.images]
        )

    def options(self):
        return self.random.choice([[], ["--shuffle"], ["--shards", 2], ["--shuffle", "--seed", 3]])

    def grow(self, dataset, numbers):
        self.sets[dataset.images] = replace(dataset, numbers=dataset.numbers + numbers)

    def attempt(self, command):
        before = snapshot(self.here)
        outcome = self.cli.run(*command)
        if outcome.status:
            assert outcome.err.count("Error:") == 1
            assert snapshot(self.here) == before, outcome.err
        return None if outcome.status else outcome

    def check_what_changed(self):
        for dataset in self.sets.values():
            state = dataset, [snapshot(Path(path)) for path in dataset.paths]
            if self.checked.get(dataset.images) != state:
                self.check(dataset)
                self.checked[dataset.images] = state

    def check(self, dataset, targets=None):
        db = caffedb.Reader(dataset.images, targets=targets or dataset.labels, verify=True)
        assert db.target_kind == dataset.kind.replace("class pair", "vector")
        names, found = (
            db.class_names if dataset.kind == "class pair" else db.target_names,
            Counter(),
        )
        for position, record in enumerate(db):
            (_, image, label), number = record, number_of(record)
            assert np.array_equal(image, picture(number))
            found[number] += 1
            if dataset.kind in STATED:
                target = dict(zip(names, label.tolist(), strict=True))
            elif dataset.kind == "image":
                [target] = np.unique(label)
            else:
                labels = label.labels if dataset.kind == "boxes" else np.atleast_2d(label)[0]
                target = [names[int(each)] for each in labels]
            assert target == target_of(number, dataset.kind)
            assert dataset.kind != "class pair" or label == db.labels[position]
        assert found == dataset.numbers


@pytest.mark.parametrize("seed", range(int(os.environ.get("CAFFEDB_EXAMPLES", 35 if FULL else 7))))
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore::caffedb.DataWarning")
def test_every_step_is_refused_or_right(cli, here, seed):
    chain = Chain(cli, here, seed)
    chain.build()
    chain.build()
    steps = [
        *(chain.build, chain.append, chain.append_changed_files, chain.append_halves_apart),
        *(chain.kill_an_append, chain.copy, chain.copy, chain.take_the_wrong_half),
        *(chain.rework, chain.drop_duplicates, chain.split, chain.export_and_build),
        *(chain.resume_a_finished_append_of_touched_files, chain.write_over_other_files),
        *(chain.flip_a_bit, chain.edit_a_sidecar_badly, chain.work_in_colour),
        *(chain.drop_leaks, chain.mix_in_other_meanings),
        *[chain.append_with_a_slip] * 6,
    ]
    for step in chain.random.sample(steps, len(steps)):
        step()
        chain.check_what_changed()
