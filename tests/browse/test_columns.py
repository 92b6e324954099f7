"""A user's values reach the right records."""

from pathlib import Path

import numpy as np
import pytest

import caffedb

from browsing import ask, shown, write_pets
from support import pixels, require_module, write_images

pytestmark = pytest.mark.usefixtures("settings")
RIGHT = [["0.5", "cat"], ["10", "cat"], ["", ""], ["2.25", "dog"]]


def test_sorting_and_filtering():
    columns = {
        "loss": [0.5, 10, None, 2.25],
        "said": ["cat", "cat", None, "dog"],
        "n": np.arange(4) % 2,
    }
    with caffedb.browse(write_pets(count=4), columns=columns) as browser:
        assert [cells[:2] for cells in shown(browser, "columns")] == RIGHT
        assert shown(browser, sort="loss") == [0, 3, 1, 2]
        assert shown(browser, sort="loss", down=1) == [1, 3, 0, 2]
        assert shown(browser, sort="said", down=1) == [3, 0, 1, 2]
        assert shown(browser, **{"min:loss": 2.25, "max:loss": 10}) == [1, 3]
        assert shown(browser, **{"is:said": "cat"}) == [0, 1]
        assert shown(browser, **{"wrong:said": 1}) == [1, 3]
        assert shown(browser, **{"wrong:n": 1}) == [2, 3]
        described = ask(browser, "database")["columns"]
        assert [column["holdsClasses"] for column in described] == [False, True, True]


@pytest.mark.parametrize(
    "text",
    [
        "file,loss,said\n3.png,2.25,dog\ncat/0.png,0.5,cat\n00000001_dog/1.png,1e1,cat\n",
        "Epoch 3\n\nLoss;Said;File\n2,25;dog;3.png\n0,5;cat;0.png\n10;cat;1.png\nNaN;;2.png\n",
        "position\tloss\tsaid\n1\t10\tcat\n3\t2.25\tdog\n0\t0.5\tcat\n",
        ",loss,said\n1,10,cat\n3,2.25,dog\n0,0.5,cat\n2,,\n",
        ",photo,loss,said\n0,1.png,10,cat\n1,3.png,2.25,dog\n2,0.png,0.5,cat\n3,2.png,,\n",
        "sample_idx,loss,said\n1,10,cat\n3,2.25,dog\n0,0.5,cat\n2,,\n",
        '"","loss","said"\n"1",0.5,"cat"\n"2",10,"cat"\n"3",NA,NA\n"4",2.25,"dog"\n',
        "uri,loss,said\n/data/dog/1.png,10,cat\nC:\\cat\\3.png,2.25,dog\nin/cat/0.png,0.5,cat\n",
        "source,loss,said\n1.png,10,cat\n3.png,2.25,dog\n0.png,0.5,cat\n2.png,,\n",
        "key,loss,said\nb'00000001_dog/1.png',10,cat\nb'cat/3.png',2.25,dog\nb'0.png',0.5,cat\n",
        "loss,said\n0.5,cat\n10,cat\nnan,NA\n2.25,dog\n",
        '{"key": "3.png", "loss": 2.25, "said": "dog"}\n'
        '{"key": "0.png", "loss": 0.5, "said": "cat"}\n'
        '{"key": "1.png", "loss": 10, "said": "cat"}\n',
    ],
)
def test_tables(text):
    Path("own.csv").write_text(text)
    with caffedb.browse(write_pets(count=4), columns="own.csv") as browser:
        assert shown(browser, "columns") == RIGHT


def test_a_class_that_is_called_like_a_missing_value():
    Path("own.csv").write_text("loss,predicted\n1,NA\n2,EU\n")
    with caffedb.Writer("db", class_names=["EU", "NA"]) as out:
        out.write_batch(pixels(2, 1, 2, 2), [0, 0])
    with caffedb.browse("db", columns="own.csv") as browser:
        assert shown(browser, **{"wrong:predicted": 1}) == [0]


def test_an_infinite_loss_is_the_worst():
    Path("own.csv").write_text("loss\n1\ninf\n-3\n")
    with caffedb.browse(write_pets(count=3), columns="own.csv") as browser:
        assert shown(browser, sort="loss", down=1) == [1, 0, 2]


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("loss\n1\n2\n", ["2 rows for 3 records", "`key` or `position`"]),
        ("1\n2\n3\n", ["needs a header"]),
        ("key,loss\n00000000,1\n7,2\n", ["line 3", "'7' stands for no record"]),
        ("id,loss\na,1\nb,2\nc,3\n", ["'a'", "is no key", "`position`"]),
        ("loss,nearest\n1,00000002\n2,00000000\n3,00000001\n", ["'nearest' may name", "`key`"]),
        ("position,loss\n0,1\n3,2\n", ["line 3", "'3'"]),
        ("position,loss\n0,1\n0,2\n", ["line 3", "line 2 is about the same record"]),
        ("position,loss\n0,1\n1,oops\n2,3\n", ["line 3", "'oops'"]),
        ("position,a,a\n0,1,2\n", ["'a'", "rename"]),
        ("key\n00000000\n", ["no values"]),
    ],
)
def test_tables_that_are_refused(cli, text, saying):
    Path("own.csv").write_text(text)
    write_images("db", pixels(3, 1, 2, 2), range(3))
    cli.refuses("browse", "db", "--columns", "own.csv", saying=["own.csv", *saying])


def test_values_that_are_refused():
    write_pets(count=3)
    with pytest.raises(caffedb.DataError, match="2 rows for 3 records"):
        caffedb.browse("db", columns={"loss": [1, 2]})
    batches, uneven = {"loss": [np.ones(2), np.ones(1)]}, {"loss": [1, 2, 3], "a": [1]}
    for columns in (batches, uneven, {"loss": np.ones((3, 2))}, {"loss": "abc"}, [1, 2, 3]):
        with pytest.raises(caffedb.UsageError, match="loss"):
            caffedb.browse("db", columns=columns)


def test_tensors_and_data_frames():
    torch, pandas = require_module("torch"), require_module("pandas")
    losses = torch.tensor([0.5, 3.0, 1.0], requires_grad=True)
    frame = pandas.DataFrame({"a": [0.5, 3, 1], "b": pandas.array(["x", None, "y"], "string")})
    with caffedb.browse(write_pets(count=3), columns={"a": losses, "b": list(losses)}) as browser:
        assert shown(browser, sort="a") == shown(browser, sort="b") == [0, 2, 1]
    with caffedb.browse("db", columns=frame) as browser:
        assert shown(browser, "columns") == [["0.5", "x"], ["3", ""], ["1", "y"]]
    frame["file"] = ["cat/0.png", "dog/1.png", "bird/2.png"]
    by_loss = frame.sort_values("a")
    named, indexed = by_loss.reset_index(drop=True), by_loss.set_index("file")
    for columns in (by_loss[["a"]], named, dict(named), indexed, {"a": indexed.a}):
        with caffedb.browse("db", columns=columns) as browser:
            assert [cells[0] for cells in shown(browser, "columns")] == ["0.5", "3", "1"]
    some = caffedb.Reader("db")[[1, 0, 2]]
    with caffedb.browse(some[:2], columns=named) as browser:
        assert [cells[0] for cells in shown(browser, "columns")] == ["3", "0.5"]
    with pytest.raises(caffedb.DataError, match="out of order"):
        caffedb.browse(some, columns=by_loss[["a"]])
    with pytest.raises(caffedb.UsageError, match="indexes of the columns differ"):
        caffedb.browse("db", columns={"a": by_loss.a, "b": frame.b})


def test_keys_without_their_zeros_and_numbers_in_their_own_precision():
    write_images("whole", pixels(4, 1, 2, 2), range(4))
    caffedb.build(caffedb.sources.database(caffedb.Reader("whole")[1:]), "db")
    columns = {"key": [3, 1, 2], "a": np.float32([0.7, 0.1, 0.5]), "b": ["10%", "9.5%", "100%"]}
    with caffedb.browse("db", columns=columns) as browser:
        assert shown(browser, **{"min:a": 0.7}) == [2]
        assert shown(browser, sort="b") == [0, 2, 1]
