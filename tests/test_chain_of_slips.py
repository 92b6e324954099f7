"""Random work on databases of every kind, by a tired user, beside a plain model.

After each step, either it was refused and nothing changed, or every record still has its own
image, target and names. An image's first two pixels give its number, and the model knows the
target of each number by name.
"""

import os
import random
import re
import shutil
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest

import caffedb

from pairs import kill_after, write_ssd
from support import FULL, WINDOWS, save_image, snapshot

NAMES = ["cat", "dog", "10", "2", "café"]
COLUMNS = ["x", "y", "z"]
KINDS = ["class", "class pair", "vector", "mask", "image", "boxes"]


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
    if kind == "image":
        return float(number)
    return rng.choices(NAMES, k={"mask": 4, "boxes": 2}.get(kind, 1))


class Chain:
    def __init__(self, cli, here, seed):
        self.cli, self.here, self.random = cli, here, random.Random(seed)
        self.paths, self.numbers = (f"p{n}" for n in count()), count()
        self.kinds = [KINDS[seed % len(KINDS)]] * 3 + self.random.sample(KINDS, 1)
        self.sets = {}

    # The inputs. Each has its own order of names.

    def new_input(self, kind, has_file_names, root=None, size=4):
        """The start of a command, and the numbers of its records."""
        root, numbers = root or next(self.paths), [next(self.numbers) for _ in range(size)]
        names = self.random.sample(*((COLUMNS, 3) if kind == "vector" else (NAMES, 5)))
        targets = [target_of(number, kind) for number in numbers]
        if kind == "boxes":
            labels = [list(map(names.index, target)) for target in targets]
            write_ssd(root, zip(map(picture, numbers), labels, strict=True), names)
            return ["copy", root], Counter(numbers)
        write = self.write_files if has_file_names else self.write_arrays
        return write(kind, root, numbers, targets, names), Counter(numbers)

    def write_arrays(self, kind, root, numbers, targets, names):
        if kind == "vector":
            labels = [[target[name] for name in names] for target in targets]
        elif kind == "image":
            labels = [np.full((4, 4), target) for target in targets]
        else:
            rows = [list(map(names.index, target)) for target in targets]
            labels = [np.tile(row, (4, 1)) if kind == "mask" else row[0] for row in rows]
        images = np.stack(list(map(picture, numbers)))
        named = {"class_names": names} if kind != "image" else {}
        np.savez(f"{root}.npz", images=images, labels=labels, keys=numbers, **named)
        return ["build", "arrays", f"{root}.npz", "--layout", "chw"]

    def write_files(self, kind, root, numbers, targets, names):
        shutil.rmtree(root, ignore_errors=True)
        command, lines = ["build", "images", f"{root}/in", "--gray"], []
        for row, (number, target) in enumerate(zip(numbers, targets, strict=True)):
            save_image(f"{root}/in/{row}.png", picture(number)[0])
            if kind == "mask":
                mask = np.tile(np.uint8(list(map(names.index, target))), (4, 1))
                save_image(f"{root}/masks/{row}.png", mask)
            cells = [target[name] for name in names] if kind == "vector" else target
            lines.append(",".join(map(str, [f"{row}.png", *cells])))
        header = ",".join(["path", *(names if kind == "vector" else ["label"])])
        Path(root, "list").write_text("\n".join([header, *lines]), "utf-8")
        Path(root, "classes").write_text("\n".join(names), "utf-8")
        command += ["--masks", f"{root}/masks"] if kind == "mask" else ["--list", f"{root}/list"]
        return command if kind == "vector" else [*command, "--classes", f"{root}/classes"]

    def more_for(self, own, **options):
        return self.new_input(own.kind, own.has_file_names, **options)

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
        own = self.any_set()
        command, numbers = self.more_for(own)
        self.cli(*command, *self.outputs(own), "--append", *self.options())
        self.grow(own, numbers)

    def append_with_a_slip(self):
        own, other = self.any_set(), self.any_set()
        command, numbers = self.more_for(self.random.choice([own, own, other]))
        outputs = self.random.choice(
            [
                [own.images, "--labels-out", other.paths[-1]],
                [own.paths[-1], "--labels-out", own.images],
                [own.images],
                [own.paths[-1]],
                self.outputs(own),
            ]
        )
        if "--gray" in command and self.random.random() < 0.2:
            command.remove("--gray")
        outcome = self.attempt([*command, *outputs, "--append"])
        if outcome and own.labels and len(outputs) == 1:
            self.follow_the_advice(outputs[0], outcome.err)
        elif outcome:
            if own.labels and outputs[-1] != own.labels:  # Two copies of one half are as good.
                for old, new in pairwise(["spare", own.labels, outputs[-1], "spare"]):
                    os.rename(new, old)
            self.grow(own, numbers)

    def follow_the_advice(self, half, warning):
        """A half that was copied alone cannot know whether its other half is still wanted."""
        [limit] = re.findall(r"`caffedb copy --limit (\d+)`", warning)
        self.cli("copy", half, "restored", "--limit", limit)
        shutil.rmtree(half)
        os.rename("restored", half)

    def append_changed_files(self):
        own, inbox = self.any_set(), next(self.paths)
        if own.kind == "boxes":
            return
        state = self.random.getstate()
        for _ in range(2):
            self.random.setstate(state)  # The same names in the same order, for other images.
            command, numbers = self.more_for(own, root=inbox, size=1)
            for _ in range(2):
                self.cli(*command, *self.outputs(own), "--append", "--resume")
            self.grow(self.sets[own.images], numbers)

    def append_halves_apart(self):
        own, other = self.any_set(), self.any_set()
        if other is not own and self.attempt(["copy", other.paths[-1], own.paths[-1], "--append"]):
            if own.labels:
                self.cli("copy", other.images, own.images, "--append")
            self.grow(own, other.numbers)

    def kill_an_append(self):
        if WINDOWS:  # It lacks fork.
            return
        own, other = self.any_set(), self.any_set()
        command, numbers = self.more_for(own)
        append = [*command, *self.outputs(own), "--append"]
        kill_after(self.random.choice(own.paths), *append)
        if own.labels and other is not own:
            slip = [*command, other.images, "--labels-out", own.labels, "--append", "--resume"]
            assert not self.attempt(slip)
        self.cli(*append, "--resume")
        self.grow(own, numbers)

    def copy(self):
        """A merge, a shuffle or a selection, of each half in turn."""
        own, other = self.any_set(), self.any_set()
        sources = self.random.choice([[own], [own, other]])
        new = replace(
            own, images=next(self.paths), numbers=sum((s.numbers for s in sources), Counter())
        )
        options = self.options()
        if not self.attempt(["copy", *(s.paths[-1] for s in sources), new.paths[-1], *options]):
            return
        if new.labels and not self.attempt(
            ["copy", *(s.images for s in sources), new.images, *options]
        ):
            return
        self.sets[new.images] = new
        self.select(new)

    def select(self, own):
        new, chosen = replace(own, images=next(self.paths)), self.random.sample(range(4), 3)
        db = caffedb.Reader(own.images, targets=own.labels)[chosen]
        caffedb.build(caffedb.sources.database(db), new.images, labels_out=new.labels)
        self.sets[new.images] = replace(new, numbers=Counter(map(number_of, db)))

    def shuffle_one_half(self):
        own, path = self.any_set(), next(self.paths)
        if own.labels:
            self.cli("copy", own.images, path, "--shuffle", "--seed", self.random.randrange(9))
            if caffedb.verify(path, targets=own.labels).ok:  # The shuffle left all in place.
                assert caffedb.Reader(path).keys() == caffedb.Reader(own.images).keys()
                self.check(own, path)

    def rework(self):
        """Other names and a padded size, and then back again in another order of names."""
        own = self.any_set()
        there, back = (replace(own, images=next(self.paths)) for _ in range(2))
        names = COLUMNS if own.kind == "vector" else NAMES
        forth = [] if own.kind == "image" else ["--rename", f"{names[0]}=spare"]
        size = ["--height", 4, "--width", 6, "--resize-mode", "pad", "--encode", "png"]
        self.cli("copy", *self.inputs(own), *self.outputs(there), *forth, *size, *self.options())
        order = self.random.sample(names, len(names))
        Path("order").write_text("\n".join(order), "utf-8")
        home = forth and ["--rename", f"spare={names[0]}", "--classes", "order"]
        size = ["--height", 4, "--width", 4, "--resize-mode", "crop", "--encode", "raw"]
        self.cli("copy", *self.inputs(there), *self.outputs(back), *home, *size)
        self.sets[back.images] = back

    def drop_duplicates(self):
        own, other = self.any_set(), self.any_set()
        Path("twins").write_text(self.cli("duplicates", own.images).out, "utf-8")
        new = replace(own, images=next(self.paths), numbers=Counter(set(own.numbers)))
        self.cli("copy", *self.inputs(own), *self.outputs(new), "--without", "twins")
        self.sets[new.images] = new
        leaks = self.cli("duplicates", new.images, other.images).out.splitlines()
        assert len(leaks) == len(new.numbers & other.numbers)

    def split(self):
        own, other = self.any_set(), self.any_set()
        parts = [replace(own, images=next(self.paths)) for _ in range(2)]
        outputs = [part.images for part in parts]
        outputs += ["--labels-out", *(part.labels for part in parts)] if own.labels else []
        if own.labels and other.labels and own.numbers.total() != other.numbers.total():
            assert not self.attempt(["split", own.images, "--targets", other.labels, *outputs])
        self.cli("split", *self.inputs(own), *outputs, "--folds", 2, "--fold", 1)
        found = [Counter(map(number_of, caffedb.Reader(part.images))) for part in parts]
        assert found[0] + found[1] == own.numbers
        for part, numbers in zip(parts, found, strict=True):
            self.sets[part.images] = replace(part, numbers=numbers)

    def export_and_build(self):
        own, out = self.any_set(), next(self.paths) + self.random.choice(["", ".tar"])
        if own.kind != "boxes":
            new = replace(own, images=next(self.paths))
            command = self.cli("export", *self.inputs(own), out).out.split("again: caffedb ")[1]
            paths = {"DB": new.images, "LABELS_DB": new.labels}
            self.cli(*(paths.get(word, word) for word in command.split()))
            self.sets[new.images] = new

    # What the steps share.

    def inputs(self, own):
        return [own.images, "--targets", own.labels] if own.labels else [own.images]

    def any_set(self):
        return self.random.choice([own for own in self.sets.values() if own.numbers.total() > 3])

    def outputs(self, own):
        return [own.images, "--labels-out", own.labels] if own.labels else [own.images]

    def options(self):
        return self.random.choice([[], ["--shuffle"], ["--shards", 2], ["--shuffle", "--seed", 3]])

    def grow(self, own, numbers):
        self.sets[own.images] = replace(own, numbers=own.numbers + numbers)

    def attempt(self, command):
        before = snapshot(self.here)
        outcome = self.cli.run(*command)
        if outcome.status:
            assert outcome.err.count("Error:") == 1
            assert snapshot(self.here) == before, outcome.err
        return None if outcome.status else outcome

    def check(self, own, images=None):
        db = caffedb.Reader(images or own.images, targets=own.labels, verify=True)
        assert db.target_kind == own.kind.replace("class pair", "vector")
        names, found = db.class_names if own.kind == "class pair" else db.target_names, Counter()
        for position, record in enumerate(db):
            (_, image, label), number = record, number_of(record)
            assert np.array_equal(image, picture(number))
            found[number] += 1
            if own.kind == "vector":
                target = dict(zip(names, label.tolist(), strict=True))
            elif own.kind == "image":
                [target] = np.unique(label)
            else:
                labels = (
                    db.boxes(position).labels if own.kind == "boxes" else np.atleast_2d(label)[0]
                )
                target = [names[int(each)] for each in labels]
            assert target == target_of(number, own.kind)
            assert own.kind != "class pair" or label == db.labels[position]
        assert found == own.numbers


@pytest.mark.parametrize("seed", range(int(os.environ.get("CAFFEDB_EXAMPLES", 36 if FULL else 6))))
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_every_step_is_refused_or_right(cli, here, seed):
    chain = Chain(cli, here, seed)
    chain.build()
    chain.build()
    steps = [
        *(chain.build, chain.append, chain.append_changed_files, chain.append_halves_apart),
        *(chain.kill_an_append, chain.copy, chain.copy, chain.shuffle_one_half),
        *(chain.rework, chain.drop_duplicates, chain.split, chain.export_and_build),
        *[chain.append_with_a_slip] * 6,
    ]
    for step in chain.random.sample(steps, len(steps)):
        step()
        for own in chain.sets.values():
            chain.check(own)
