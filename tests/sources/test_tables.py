"""Lists with several columns, and what class folders may hold."""

from pathlib import Path

import pytest

import caffedb

from support import LISTED, photo, save_image


@pytest.fixture(autouse=True)
def files(here):
    for name in ("a.png", "b.png", "c d.png", "1.Bmp", "2.Bmp"):
        save_image(Path("root", name), photo())
    save_image("root/masks/a.png", photo()[..., 0] // 128)


def write(content, name="list.txt"):
    Path(name).write_text(content.replace("|", "\n") + "\n", "utf-8")


def built():
    return [(record.key[9:].decode(), record.label) for record in caffedb.Reader("db")]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('a.png,0.5,"1,200.25"', [[0.5, 1200.25]]),
        ("a.png;0,5;1.200,25", [[0.5, 1200.25]]),
        ("a.png;0,5;1 200,25", [[0.5, 1200.25]]),
        ("a.png;0,5;1\u202f200,25", [[0.5, 1200.25]]),
        ("a.png;0.5;1'200.25", [[0.5, 1200.25]]),
        ("a.png 0.5 1,200.25", [[0.5, 1200.25]]),
        ("a.png\t0,5\t\u22122,25", [[0.5, -2.25]]),
        ("a.png;1.200;1,125|b.png;0,5;2", [[1200, 1.125], [0.5, 2]]),
        ("a.png;1.125;1,200|b.png;0.5;2", [[1.125, 1200], [0.5, 2]]),
        ("a.png,1 200|b.png,3 4", [[1, 200], [3, 4]]),
        ("a.png 1,20,30|b.png 1,2,3", [[1, 20, 30], [1, 2, 3]]),
        ("a.png 1 2|b.png\t3\t4|a.png 5.5\t6", [[1, 2], [3, 4], [5.5, 6]]),
        ('a.png,"0.5, 1"|b.png,"(2, 3)"|a.png,[4. 5.]', [[0.5, 1], [2, 3], [4, 5]]),
        ("a.png,1.125|b.png,2.250", [[1.125], [2.25]]),
        ("path,label,checked|a.png,3,1", [[3]]),
        (",0,1,2|0,a.png,3,4|1,b.png,5,6", [[3, 4], [5, 6]]),
    ],
)
def test_numbers_are_spelt_one_way_in_a_file(cli, content, rows):
    write(content)
    assert cli(*LISTED, "db", "--labels-out", "labels").err == ""
    assert [record.image.ravel().tolist() for record in caffedb.Reader("labels")] == rows


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("label,path|3,a.png|0,c d.png", ""),
        ("3 a.png|0 c d.png", "--label-column 1"),
        ("label path|3 a.png|0 c d.png", ""),
        (",path,label|0,a.png,3|1,c d.png,0", ""),
        ("\tpath\tlabel|7\ta.png\t3|2\tc d.png\t0", ""),
        ("path\t\tlabel|a.png\t\t3|c d.png\t0", ""),
        ("path,checked,label|a.png,y,3 # seen|c d.png,n,0", ""),
        ("1 a.png 3|2 c d.png 0", ""),
        ("path,label,checked|a.png,3,yes|c d.png,0,no", ""),
        ("path,checked,label|a.png,1,3|c d.png,1,0", ""),
        ("path,label,x,y|a.png,3,1,2|c d.png,0,,2", ""),
        ("mask,image,class|masks/a.png,a.png,3|masks/a.png,c d.png,0", ""),
        ('path,note,target|a.png,"one, # two|three",3|c d.png,,0', ""),
        ("Survey 2024|file;label|a.png;3|file;label|c d.png;0", ""),
        ("a.png\tn012\t3\t32|c d.png\tn013\t0\t44", "--label-column 3"),
        (",a.png,9,3|,c d.png,9,0", "--path-column 2 --label-column 4"),
        ("thumb,image,label|b.png,a.png,3|b.png,c d.png,0", ""),
        ("photo,mask,label|a.png,masks/a.png,3|c d.png,masks/a.png,0", ""),
        ("file,path,label|a.png,a.png,3|c d.png,c d.png,0", ""),
        ("photo,source,label|a.png,gone.png,3|c d.png,lost.png,0", ""),
        ("thumb,photo,label|b.png,a.png,3|b.png,c d.png,0", "--path-column photo"),
        ("x,y,z|b.png,a.png,3|b.png,c d.png,0", "--path-column y --label-column Z"),
    ],
)
def test_the_columns_are_found(cli, content, options):
    write(content)
    assert cli(*LISTED, "db", *options.split()).err == ""
    assert built() == [("a.png", 3), ("c d.png", 0)]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("a.png;1,200;3", "", ["line 1", "'1,200'"]),
        ("ID,Class|9,n|1,8", "", ["line 2: root/9"]),
        ("a.png,1|b.png,(2.5)", "", ["line 2", "'(2.5)'"]),
        ("a.png masks/a.png", "", ["line 1", "masks/a.png", "--labels-out", "masks"]),
        ("1 a.png|2 b.png", "", ["no label", "--label-column"]),
        (",path|0,a.png|1,b.png", "", ["no label"]),
        ("a.png\tn012\t0\t32", "", ["2: 'n012'", "4: '32'", "--label-column"]),
        ("path,x,y|a.png,1,2", "", ["2 (x): '1'", "--label-column", "--labels-out"]),
        ("path,label,class|a.png,1,cat", "", ["--label-column"]),
        ("a.png 0|b.png 1|a.png O", "", ["line 3", "'O'"]),
        ("path,label|a.png,0|b.png,N/A", "", ["line 3", "'N/A'"]),
        ("path,label,ok|a.png,cat,y|b.png,big,cat,y", "", ["line 3", "4 columns"]),
        ("path,x,y|a.png,1,2|b.png,1,", "--labels-out l", ["line 3", "empty"]),
        ("path,label|a.png,1", "--label-column kind", ["'kind'", "2 (label)"]),
        ("a.png,1", "--label-column 1", ["is the path"]),
        ("a.png,1", "--label-column 3", ["'3' is not among"]),
        ("a.png,1", "--path-column 3", ["--path-column '3' is not among"]),
        ("thumb,photo,label|a.png,b.png,1", "", ["1 (thumb)", "2 (photo)", "--path-column"]),
        ("label thumb photo|1 a.png b.png", "", ["--path-column"]),
        ("thumb,photo,age|a.png,b.png,1", "--label-column age", ["--path-column"]),
        ("thumb,photo|a.png,b.png", "--no-labels", ["--path-column"]),
        ("image,path,label|a.png,b.png,1", "", ["--path-column"]),
        ("id,label,score|a.png,4,5,6", "", ["line 2", "4 columns"]),
        ("a.png,1|b.png,2|a.png;3", "", ["line 3"]),
        ("a.png 1,200,300|b.png 1,2,3", "", ["line 2"]),
        ("path,label|gone,|a.png,cat|b.png,cat", "", ["line 2: root/gone"]),
        ("a.png,dog|b.png,big,cat|a.png,dog", "--label-column 2", ["line 2", "3 columns"]),
        ("file label age|a.png tabby cat 3|b.png dog 4", "", ["line 2", "4 columns"]),
        ("label,path|1,a.png|#N/A,b.png", "", ["line 3", "'#N/A'"]),
        ("1|a 1|b 0", "", ["line 1", "no label"]),
        ('path,label,note|a.png,1,"x|b.png,2,"y"|a.png,3,z', "", ["line 2", "quote"]),
        ("photo label|a.png 1 2", "", ["several labels"]),
        ("label,path|1,gone.png|1,lost.png", "", ["line 2: root/gone.png"]),
    ],
)
def test_what_the_file_leaves_open_is_refused(cli, content, options, words):
    write(content)
    cli.refuses(*LISTED, "db", *options.split(), saying=["list.txt", *words])


def test_column_options_need_a_list_and_count_from_1(cli):
    write("a.png 1")
    cli.refuses(*LISTED, "db", "--label-column", 0, saying=["from 1"], status=2)
    cli.refuses(*LISTED[:3], "db", "--path-column", 1, saying=["needs --list"], status=2)


def test_columns_and_progress_in_python():
    write("x,file,y|" + "1,a.png,2|" * 600)
    calls = []
    source = caffedb.sources.images(
        "root", "list.txt", label_column=["y", 1], progress=lambda *call: calls.append(call)
    )
    caffedb.build(source, "db", labels_out="labels", limit=1)
    assert caffedb.Reader("labels")[0].image.ravel().tolist() == [2, 1]
    assert len(calls) > 1
    assert calls[-1] == (Path("list.txt").stat().st_size,) * 2


def test_names_without_suffixes(cli):
    write("ID,Class|1,n|2,e")
    assert cli(*LISTED, "db").err == ""
    assert built() == [("1.Bmp", 1), ("2.Bmp", 0)]
    assert caffedb.Reader("db").class_names == ["e", "n"]
    save_image("root/2.png", photo())
    cli.refuses(*LISTED, "other", saying=["line 3", "root/2.Bmp or root/2.png"])


@pytest.mark.parametrize("labels", ["01 02", "1 2"])
def test_names_match_as_text_and_then_as_numbers(cli, labels):
    write("a.png {}|b.png {}".format(*labels.split()))
    write("01|02|03", "classes")
    cli(*LISTED, "db", "--classes", "classes")
    assert built() == [("a.png", 0), ("b.png", 1)]


def test_many_numeric_names():
    write("|".join(f"a.png {i}" for i in range(40_000)))
    names = [str(i) for i in reversed(range(40_000))]
    source = caffedb.sources.images("root", "list.txt", classes=names)
    caffedb.build(source, "db", limit=2)
    assert built() == [("a.png", 39_999), ("a.png", 39_998)]


def test_classes_may_name_nested_folders(cli):
    for name in ("a/abbey/1.png", "a/arena/hockey/1.png", "b/bar/more/1.png"):
        save_image(f"places/{name}", photo())
    write("/b/bar 0|/a/abbey 1|/a/arena/hockey 2", "classes")
    cli("build", "images", "places", "db", "--classes", "classes", "--no-shuffle")
    assert [label for _, label in built()] == [1, 2, 0]


def test_class_folders_may_hold_other_files(cli):
    save_image("pets/cat/1.png", photo()).rename("pets/cat/no suffix")
    for name in ("boxes.txt", "notes"):
        write("BMX bikes, 12 of them", f"pets/cat/{name}")
    warned = cli("build", "images", "pets", "db").err
    assert warned.count("Warning") == 1
    assert "cat/boxes.txt, cat/notes" in warned
    assert built() == [("cat/no suffix", 0)]
    write("junk", "pets/cat/2.jpg")
    assert cli.run("build", "images", "pets", "other").status == 1


@pytest.mark.parametrize("count", ["", "2|"])
@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("Bald Male Young", "--label-column Male"),
        ("Bald Male Target", "--label-column Male"),
        ("label Male Young", "--label-column Male"),
        ("Bald Male ID", "--label-column Male"),
        ("Bald Target Young", "--label-column Target"),
        ("Bald label Young", ""),
    ],
)
def test_a_header_may_leave_out_the_path(cli, count, header, options):
    write(f"{count}{header}|a.png -1  1  0|b.png  1 -1  0")
    assert cli(*LISTED, "db", *options.split()).err == ""
    assert built() == [("a.png", 1), ("b.png", -1)]


def test_a_number_sign_in_a_cell_does_not_merge_classes(cli):
    write("path,label|a.png,Item # 4|b.png,Item # 5|c d.png,Room 1 #2")
    cli(*LISTED, "db")
    assert caffedb.Reader("db").class_names == ["Item # 4", "Item # 5", "Room 1 #2"]


def test_text_that_starts_like_a_pnm_is_passed_over(cli):
    save_image("classes/cat/a.png", photo())
    Path("classes/cat/notes.txt").write_text("P1 is the first plate")
    assert "notes.txt" in cli("build", "images", "classes", "db").err
