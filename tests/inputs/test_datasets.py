"""Data sets and name lists, as people save them."""

from pathlib import Path

import pytest

from sufficio import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices, find_images, read_dataset
from sufficio.inputs.name_lists import read_names
from tests.support.images import encode, patch_image

CLEAN = "file,label\nimages/a.png,café\nimages/b.png,dog\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("a.png", "b.png"):
        (tmp_path / "images" / name).write_bytes(encode(patch_image()))
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", other).encode() for other in (";", "\t", " , ")),
        *(CLEAN.replace("\n", other).encode() for other in ("\r\n", "\r", "\n\n,\n", ",,\n")),
        CLEAN.upper().encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("images/", "C:\\Users\\me\\set\\images\\").encode(),
        f"Labels; May, 2026\n\n{CLEAN}".encode(),
        b'sep=;\n"Label";"File"\n0.0;"images/a.png"\n1,00;"./images/b.png"',
    ],
)
def test_saved_forms_give_the_same_rows(folder, content):
    (folder / "labels.csv").write_bytes(content)
    rows = read_dataset(folder)
    assert [row.file for row in rows] == [folder / "images/a.png", folder / "images/b.png"]
    assert class_indices(rows, ["café", "dog"]) == [0, 1]


def test_columns_splits_and_masks(folder):
    (folder / "set.csv").write_text("file,mask,split,Hat\nimages/a.png,,train,0\nimages/b.png,images/a.png,Test.,1\n")
    rows = read_dataset(folder / "set.csv", label_column="hat", split="test")
    assert rows == [Row(folder / "images/b.png", "1", folder / "images/a.png")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("path,label\na,b", {}, "no column named 'file'"),
        (CLEAN, {"label_column": "breed"}, "no column 'breed'"),
        (CLEAN, {"split": "test"}, "no column 'split'"),
        ("file,label\n", {}, "no rows"),
        ("file,label\n,cat", {}, "line 2: the file is blank"),
        ("file,label\na.png,tabby, cat", {}, "line 2: more cells"),
        ("file,label,Label\na.png,x,y", {}, "two columns"),
        ("PK\3\4\0\0\0", {}, "not a text file"),
    ],
)
def test_a_bad_table_names_its_fault(folder, content, options, message):
    (folder / "labels.csv").write_text(content)
    with pytest.raises(InvalidInputError, match=message):
        read_dataset(folder, **options)


def test_a_name_comes_before_an_index(folder):
    rows = [Row(folder, label) for label in ("1", "2", "Tabby_Cat", None)]
    assert class_indices(rows, ["1", "0", "tabby, tabby cat"]) == [0, 2, 2, None]
    for label, message in (("3", "neither a class name"), ("crane", "names classes")):
        with pytest.raises(InvalidInputError, match=message):
            class_indices([Row(folder, label)], ["crane", "crane"])


def test_folders_are_searched_by_name_and_content(folder):
    for name in ("no_suffix", "._a.png", "UPPER.JPG"):
        (folder / name).write_bytes(encode(patch_image()))
    (folder / "Thumbs.db").write_text("not an image")
    (folder / "images" / "loop").symlink_to(folder)
    assert [file.name for file in find_images(folder)] == ["UPPER.JPG", "a.png", "b.png", "no_suffix"]
    assert [row.label for row in read_dataset(folder)] == [None, "images", "images", None]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.txt", "\ufeffcat \r\n\r\nhot dog, cooked\r\n"),
        ("n.txt", "1: hot dog, cooked\n0: cat"),
        ("n.csv", 'cat\n"hot dog, cooked"'),
        ("n.csv", "0;cat\n1;hot dog, cooked"),
        ("n.csv", "Classes\n\nID;Name\n1;hot dog, cooked\n0;cat\n;\n"),
        ("n.json", '["cat", "hot dog, cooked"]'),
        ("n.json", '{"id2label": {"1": "hot dog, cooked", "0": "cat"}}'),
        ("n.json", '{"hot dog, cooked": 1, "cat": 0}'),
    ],
)
def test_name_lists(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_names(tmp_path / name) == ("cat", "hot dog, cooked")


def test_names_may_start_with_numbers(tmp_path):
    (tmp_path / "n.txt").write_text("1 euro\n2 euros\n")
    assert read_names(tmp_path / "n.txt") == ("1 euro", "2 euros")


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"1": "a", "2": "b"}', "0 to 1"), ("[]", "no names"), ("[1]", "should be"), ("{", "not valid")],
)
def test_a_bad_name_list_names_its_fault(tmp_path, content, message):
    (tmp_path / "n.json").write_text(content)
    with pytest.raises(InvalidInputError, match=message):
        read_names(tmp_path / "n.json")


def test_a_header_is_not_taken_for_a_name(tmp_path):
    (tmp_path / "n.csv").write_text("index,species\n0,cat\n1,dog\n")
    assert read_names(tmp_path / "n.csv") == ("cat", "dog")


def test_signs_in_a_group_and_a_column_on_who_wears_a_mask(folder):
    (folder / "labels.csv").write_text("file,mask,age\nimages/a.png,1,≥60\nimages/b.png,0,\u22121\n", encoding="utf-8")
    rows = read_dataset(folder, group_column="age")
    assert [(row.mask, row.group) for row in rows] == [(None, "≥60"), (None, "\u22121")]


@pytest.mark.parametrize(
    ("cells", "labels", "classes"),
    [
        (["1", "-1", "NA"], ["dark", "blond"], [1, 0, None]),
        (["TRUE", "FALSE", "?"], ["yes", "no"], [0, 1, None]),
        (["1", "−1"], ["yes", "no"], [0, 1]),
        (["unknown", "#N/A", "cat"], ["cat", "dog", "Unknown"], [2, None, 0]),
    ],
)
def test_yes_and_no_name_two_classes_and_na_names_none(cells, labels, classes, tmp_path):
    assert class_indices([Row(tmp_path, cell) for cell in cells], labels) == classes


@pytest.mark.parametrize(("cells", "count"), [(["1", "0", "-1"], 2), (["1", "-1"], 3)])
def test_minus_one_is_refused_where_it_may_not_mean_no(cells, count, tmp_path):
    with pytest.raises(InvalidInputError, match=r"-1\.png: the label '-1'"):
        class_indices([Row(tmp_path / f"{cell}.png", cell) for cell in cells], ["a", "b", "c"][:count])


def test_a_file_listed_by_another_way_is_not_said_to_be_skipped(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set/inner").mkdir(parents=True)
    for name in ("absolute.png", "roundabout.png", "forgotten.png"):
        (tmp_path / "set" / name).touch()
    (tmp_path / "set/labels.csv").write_text(f"file,label\n{tmp_path}/set/absolute.png,a\ninner/../roundabout.png,b\n")
    assert len(read_dataset(Path("set"))) == 2
    assert "skipped 1 not listed in labels.csv (forgotten.png)" in caplog.text
