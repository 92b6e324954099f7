"""YAML class files and label maps, as tools write them and as people type them."""

import pytest
from archive_files import image, write_files

import caffedb

AB = ["a", "b"]
YAML = {
    "names:\n  0: 'Item #1'  # c\n  1: no": ["Item #1", "no"],
    "names: ['car [sedan]', 'bus']": ["car [sedan]", "bus"],
    "names: [no, 007, null, 'men''s', \"\\u732b\"]": ["no", "007", "null", "men's", "猫"],
    "names: {1: b, 0: a}": AB,
    "\ufeffpath: C:\\x\r\nnames: ['a', # c\r\n # d\r\n\t'b',\r\n]\r\nnc: 2\r\n": AB,
    "names:\n  [a,\tb]\nkpt-shape: [1, 2]": AB,
    "names: [a, b],\nnc:2": AB,
    "names:\n 0: a\n #1: z\n '1': b\nnc : 2\ndownload: |\n  x = {": AB,
    "---\nnames: # c\n- a\n- b\n--- # d": AB,
    "names:\n 0: *\n 1: -\n 2: !stop\n 3: >\n 4: a: b": ["*", "-", "!stop", ">", "a: b"],
    "names: [+, -, *, '/', what?]": ["+", "-", "*", "/", "what?"],
    "names: [!stop , go]": ["!stop", "go"],
}
MAPS = [
    "item { id: 0, name: \"a\" },\nitem: { id: 1; name: 'b'; }",
    'item { id: 0 name: "/m/1" display_name: "a" keypoints { id: 5 label: "nose" } }\n'
    'item { id: 1 name: "\\142" frequency: RARE }',
    'item { id: "0" name: a } // c\nItem { label: 01 name: b } # d',
]
FORMS = YAML | dict.fromkeys(MAPS, AB)
FORMS['item { id: 010 name: "id: 01 // #" }'] = ["(unused)"] * 10 + ["id: 01 // #"]


def command(text):
    write_files({"in/x.png": image(), "list.txt": b"x.png 1", "classes.txt": text.encode()})
    return "build", "images", "in", "db", "--list", "list.txt", "--classes", "classes.txt"


@pytest.mark.parametrize("text", FORMS)
def test_the_names(cli, text):
    cli(*command(text))
    assert caffedb.Reader("db").class_names == FORMS[text]


@pytest.mark.parametrize(
    "text", ["names: [a, b", "names: ['men's', 'b']", "names:\n 0: a\n 1:\n 2: c", "names:"]
)
def test_no_name_is_lost_silently(cli, text):
    cli.refuses(*command(text), saying=["classes.txt"])
