"""The names of folders and lists tell which set is held out from which training set."""

from pathlib import Path

import pytest
from archive_files import image, write_files

import caffedb
from caffedb import sources


def write_sets(held_out):
    folders = ["train/ant", "train/bee", "train/cat", f"{held_out}/ant", f"{held_out}/cat"]
    write_files({f"data/{folder}/1.png": image() for folder in folders})


def labels_of(*arguments):
    caffedb.build(sources.images(*arguments), "db", overwrite=True)
    return sorted(caffedb.Reader("db").labels.tolist())


@pytest.mark.parametrize("name", ["holdout", "hold_out", "held-out", "HoldOut", "holdout_set"])
def test_a_holdout_set_takes_the_classes_of_the_training_set(name):
    write_sets(name)
    assert labels_of(f"data/{name}") == [0, 2]
    Path("train.txt").write_text("ant/1.png ant\nbee/1.png bee\ncat/1.png cat\n")
    Path(f"{name}.txt").write_text("ant/1.png ant\ncat/1.png cat\n")
    assert labels_of(f"data/{name}", f"{name}.txt") == [0, 2]


@pytest.mark.parametrize("name", ["two_classes", "household_outdoor"])
def test_another_set_numbers_its_classes_itself(name):
    write_sets(name)
    assert labels_of(f"data/{name}") == [0, 1]


def test_a_python_caller_is_told_in_keywords_how_to_build_one_split():
    write_sets("holdout")
    with pytest.raises(caffedb.DataError, match="as in `root='data/train'`"):
        sources.images("data")
