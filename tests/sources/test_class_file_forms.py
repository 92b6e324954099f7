"""Class files, as tools write them and as people type them. A | stands for a line break."""

import json
from pathlib import Path

import pytest
from archive_files import image, write_files

import caffedb

AB, GAP = ["a", "b"], "(unused)"
SYNSETS = ["n01440764 tench, Tinca tinca", "n01443537 goldfish", "n01484850 shark, man-eater, fish"]
WHOLE_LINES = [
    SYNSETS,
    ["picture frame, photo", "tench, Tinca tinca", "cat, puss"],
    ["Airbus 320", "Boeing 747"],
    ["0 - 1", "2 - 3"],
    ["none", "grade 1", "grade 2"],
    ["car", "Boeing 7", "Fiat 500"],
    ["2 cats", "3 dogs"],
    ["1 cent", "2 euros", "5 euros"],
    ["Apollo 1", "moon", "sun"],
    ["logo", "label", "name"],
    ["__ignore__", "_background_", "cat"],
    ["#", '"', ",", ";", "0", "a", "A"],
    ["[", "]", "{", "}"],
    ["[PAD]", "[UNK]"],
    ["0", "1", "a"],
    ["x", "y", "zed"],
    ["V1", "V2", "MT"],
    ["2,4-D", "1,3-D", "water", "oil"],
]
FORMS = {
    "yaml": {
        "names:|  0: 'Item #1'  # c|  1: no": ["Item #1", "no"],
        "names: ['car [sedan]', 'bus']": ["car [sedan]", "bus"],
        "names: [no, 007, null, 'men''s', \"\\u732b\"]": ["no", "007", "null", "men's", "猫"],
        "names: {1: b, 0: a}": AB,
        "\ufeffpath: C:\\x\r|names: ['a', # c\r| # d\r| 'b',\r|]\r|nc: 2\r|": AB,
        "names:| 0: a| #1: z| '1': b|nc : 2": AB,
        "- a|- b": AB,
        "---|- a|- b": AB,
        "names:|- a|- 'b'": AB,
        "nc: 2|names: ['a',|  b]|train: images": AB,
        "nc: 2|names : [a, b]": AB,
        "labels: &id001|- a|- b|names: *id001": AB,
        '"nc": 2|"names":|- "a"|- "b"': AB,
        "kpt:|  names: [nose, eye]|names: [a, b]": AB,
        "```yaml|names: [a, b]|```": AB,
    },
    "json": {
        '["a", "b"]': AB,
        "['a', \"b\"]": AB,
        "{0: 'tench, Tinca',| 1: \"jack-o'-lantern\"}": ["tench, Tinca", "jack-o'-lantern"],
        '{"b": 1, "a": 0}': AB,
        '{"20": 1, "10": 0}': ["10", "20"],
        '{"names": 0, "b": 1}': ["names", "b"],
        '{"0": ["n1", "a"], "1": ["n2", "b"]}': AB,
        '[{"id": 1, "name": "b"}]': [GAP, "b"],
        '{"categories": [{"id": 1, "name": "b"}, {"id": 0, "name": "a"}]}': AB,
        '{"id2label": {"0": "a", "1": "b"}, "size": 3}': AB,
    },
    "pbtxt": {
        "# c|item { id: 0, name: \"a\" },|item: { id: 1; name: 'b'; }": AB,
        'item {|name: "a"|label: 0|}|item { name: "b" label: 1 }': AB,
        'item { id: 0 name: "/m/1" display_name: "a" keypoints { id: 5 label: "nose" } }|'
        'item { id: 1 name: "\\142" frequency: RARE }': AB,
    },
    "csv": {
        "1,1,person|13,2,stop sign": [GAP, "person", "stop sign"],
        "Pets|id;name|0.0;a|1.0;b": AB,
        "sep=;|id;name|0;a|1;b": AB,
        "id,name|1,b|0,a": AB,
        "id,name|1,b|3,d": [GAP, "b", GAP, "d"],
        "0,a|1,b|3,d": [*AB, GAP, "d"],
        "id,name|0,10|1,20": ["10", "20"],
        "id,name,category|0,a,x|1,b,x": AB,
        "name,color|a,#ff0000|b,#00ff00": AB,
        "0,a,#ff0000|1,b,#00ff00": AB,
        ",0|0,a|1,b": AB,
        ",name|0,a|1,b": AB,
        ",id,name|0,1,b|1,2,c": [GAP, "b", "c"],
        "id,label,name|7,0,a|8,1,b": AB,
        "/m/011k07,a|/m/011q46kg,b": AB,
        "n011\ttench, Tinca|n012\tgoldfish": ["tench, Tinca", "goldfish"],
        "id,category,name|0,x,a|1,x,b": AB,
        "id,class,family|0,a,x|1,b,y": AB,
        "id,species|0,a|1,b": AB,
        "0,n01,a|1,n02,b": AB,
        "C01\ta|C02\tb": AB,
        "wnid\tname|n01\tpicture|n02\tb": ["picture", "b"],
        "#\t0|a\t1": ["#", "a"],
        '0,"tench, Tinca"|1,goldfish': ["tench, Tinca", "goldfish"],
        "Our classes||class_name|a|b": AB,
    },
    "txt": {
        "/a/abbey 0|/a/alley 1": ["/a/abbey", "/a/alley"],
        "1 001.Black_footed_Albatross|2 002.Laysan": [
            GAP,
            "001.Black_footed_Albatross",
            "002.Laysan",
        ],
        "1 a|2 b|4 d": [GAP, *AB, GAP, "d"],
        "0: dog|1: 'tabby cat'": ["dog", "tabby cat"],
        "id name|1 a|3 c": [GAP, "a", GAP, "c"],
        "0 - a|1 - b": AB,
        "0 a|1 b|5 f": [*AB, GAP, GAP, GAP, "f"],
        "ClassId SignName|0 a|1 b": AB,
        "-1 ignore|0 a|1 b": AB,
        "Classes:|a|b": AB,
        "class_name|a|b": AB,
        "0 road|1 car|3 sky": ["road", "car", GAP, "sky"],
        "# label:color_rgb:parts:actions|a:0,0,0::|b:128,0,0:head,foot:": AB,
        "Our pets|0 a|1 b": AB,
        "# c|a||b\t": AB,
        **{"|".join(names): names for names in WHOLE_LINES},
    },
}
REFUSED = {
    "names: [a, b": "not YAML",
    "names: ['men's', 'b']": "not YAML",
    "names: [+, -, *]": "not YAML",
    "names:| 0: a| 1: b| 1: c": "'1' is there twice",
    "names:| 0: a| 1:| 2: c": "'1' does not pair",
    "names: [!stop sign, go]": "no list of class names",
    "names:": "does not pair",
    '[|"cat",|"dog",': "not JSON",
    '{|"0": "cat"|"1": "dog"|}': "not JSON",
    '{"0": "cat", "0": "dog"}': "'0' is there twice",
    '{"cat": 0, "dog": 0}': "both have the label 0",
    '{"cat": -1}': "not from 0 to",
    "[]": "no list of class names",
    'item { name: "cat" }': "item 1 needs",
    "item { id: 1 name: cat }": "no label map",
    "5,cat|9,dog": "has the labels",
    "0,1,cat|1,0,dog": "has the labels",
    "name,count|cat,1|dog,85": "has the labels",
    ",name|0,cat|3,dog": "has the labels",
    "id,name|0,cat|1,|2,fox": "line 3",
    "id,name|0,cat|l,dog|2,fox": "line 3",
    "cat\tKatze|dog\tHund": "has the names",
    "a:0,0,0::|b:128,0::": "line 2",
    "0 to 9|10 to 19": "labels or parts of names",
    "Our pets||label|cat": "line 3",
    "pets:|- cat|- dog": "'pets'",
    "0,tench, Tinca|1,goldfish": "has the names",
    "categories,legs|cat,four|hen,two": "has the names",
    "class,category|cat,animal|dog,animal": "has the names",
    "id,class_name,category_name|0,cat,felid|1,dog,canid": "has the names",
    "0,cat,animal|1,dog,animal": "has the names",
    "name,description|cat|dog": "heading",
    "other|1 cat|2 dog": "line 1",
    "0 cat|1|2 dog": "line 2",
    "1 cent|2 euros|10 dollars": "labels or parts of names",
    "0 cat|1 dog|1 fox": "both have the label 1",
    "# only a comment": "no class names",
}


def command(text, name="classes.txt", label=1):
    content = text.replace("|", "\n").encode()
    write_files({"in/x.png": image(), "list.txt": f"x.png,{label}".encode(), name: content})
    return "build", "images", "in", "db", "--list", "list.txt", "--classes", name


@pytest.mark.parametrize(
    ("extension", "text", "names"),
    [
        (extension, text, names)
        for usual, forms in FORMS.items()
        for extension in sorted({usual, "txt"})
        for text, names in forms.items()
    ],
)
def test_the_names(cli, extension, text, names):
    assert cli(*command(text, f"classes.{extension}")).err == ""
    assert caffedb.Reader("db").class_names == names


@pytest.mark.parametrize("text", REFUSED)
def test_an_unclear_file_is_refused(cli, text):
    cli.refuses(*command(text), saying=["classes.txt", REFUSED[text]])


@pytest.mark.parametrize("heading", ["name", "label", "species", "0", "x", "V1", "2"])
def test_a_word_that_may_be_a_class_heads_only_a_csv_file(cli, heading):
    text = f'{heading}|"tench, Tinca"|goldfish,'
    cli.refuses(*command(text), saying=["line 1", "heading"])
    cli(*command(text, "classes.csv"))
    assert caffedb.Reader("db").class_names == ["tench, Tinca", "goldfish"]


def test_commas_divide_columns_in_a_csv_file(cli):
    cli.refuses(*command("cat,Katze|dog,Hund", "classes.csv"), saying=["has the names"])


@pytest.mark.parametrize("name", ["a.json", "a.YAML", "a.yml", "a.prototxt"])
def test_an_extension_is_believed(cli, name):
    cli.refuses(*command("cat|dog", name), saying=[name])


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("item { name: '/m/1' id: 1 display_name: 'cat' }", "/m/1"),
        ("/a/abbey 0|/a/alley 1", "a/alley"),
        ("n011\ttench, Tinca|n012\tgoldfish", "n012"),
        ('{"0": ["n1", "dog"], "1": ["n2", "cat"]}', "n2"),
        ("|".join(SYNSETS), "n01443537"),
        ("0 dog|1 cat", "1 cat"),
    ],
)
def test_a_class_has_other_names(cli, text, word):
    cli(*command(text, label=word))
    assert caffedb.Reader("db")[0].label == 1


def test_a_file_in_another_encoding(cli):
    build = command("")
    write_files({"classes.txt": "names: [thé, café]".encode("cp1252")})
    cli.refuses(*build, saying=["classes.txt", "--list-encoding"])
    cli(*build, "--list-encoding", "cp1252")
    assert caffedb.Reader("db").class_names == ["thé", "café"]


@pytest.mark.parametrize(
    "names", [["name", "b"], ["class_name", "b"], ["0 a", "3 b"], ["nc: 2", "# b"], ["a\tb", "1,c"]]
)
def test_an_export_gives_any_names_again(cli, names):
    cli(*command(json.dumps(names), "names.json"))
    cli("export", "db", "out")
    file = "out/classes.json" if Path("out/classes.json").exists() else "out/classes.txt"
    cli("build", "images", "out", "again", "--list", "out/list.txt", "--classes", file)
    assert caffedb.Reader("again").class_names == names


def test_a_file_that_is_too_large(cli):
    build = command("a|b")
    with Path("classes.txt").open("ab") as file:
        file.truncate(100_000_001)
    outcome = cli.run(*build)
    assert (outcome.status, "more than 100.0 MB" in outcome.err) == (1, True)


def test_a_label_may_be_spelt_as_numpy_saves_it(cli):
    cli(*command("a|b"))
    assert "x.png" in cli("ls", "db", "--label", "1.000e+00").out
    cli.refuses("ls", "db", "--label", "1.5", saying=["no int32"], status=None)
