"""Lists of class names, as people, spreadsheets and Python save them."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio import InvalidInputError
from sufficio.inputs.name_lists import names_from_text, read_names

COLOURS = ("red", "green", "blue")


@pytest.fixture
def read(tmp_path):
    def read(suffix, content, count=None):
        (tmp_path / f"n.{suffix}").write_bytes(content.encode())
        return read_names(tmp_path / f"n.{suffix}", count)

    return read


@pytest.mark.parametrize("count", [None, 3])
@pytest.mark.parametrize("suffix", ["txt", "csv"])
@pytest.mark.parametrize(
    "content",
    [
        "Class names\nred\ngreen\nblue",
        "Classes\nred\ngreen\nblue",
        "# from the training run\nred\ngreen\nblue",
        "Paint line 3, May 2026\n\nred\ngreen\nblue\n",
        "Paint report;\n;\nred;\ngreen;\nblue;\n",
        "```csv\nid,name\n0,red\n1,green\n2,blue\n```",
        "Paint\n0 red\n1 green\n2 blue",
        "names:\n  0: red\n  1: 'green'\n  2: blue",
        "sep=;\r\nred;warm\r\ngreen;cool\r\nblue;cool\r\n",
        '"sep=,"\nred\ngreen\nblue',
        "sep=;\nname;note\nred;a\ngreen;b\nblue;c",
        "red\t120\ngreen\t80\nblue\t95",
        "green;1\nred;0\nblue;2",
        "0,red,#ff0000\n1,green,#00ff00\n2,blue,#0000ff",
        "Nr;Farbe\n0;red\n1;green\n2;blue",
        "Paint;;\n;;\nnote;Name;ID\nx;blue;2\ny;red;0\n;green;1\n;;",
        'id,name,note\n0,red,"warm,\nand bright"\n1,green,\nid,name,note\n2,blue,',
        "id,name\nn01,red\nn02,green\nn03,blue",
        "label, count\nred, 5\ngreen, 6\nblue, 7",
        "n01440764 red\nn01443537 green\nn01484850 blue",
        "red, green, blue\n",
        "[red, green, blue]\r\n",
        "path: paint\nnc: 3\nnames: [red, 'green', blue]  # in order",
        "names:\n  - red\n  - 'green'\n  - blue",
        "# Classes\n\n* red\n* green\n* blue",
        "green,1\nred,0\nblue,2",
        "green: 1\nred: 0\nblue: 2",
        "id,species\n1,green\n0,red\n2,blue",
        "class_id,count,description\n0,7,red\n1,7,green\n2,9,blue",
        "label,display_name\nred,R\ngreen,G\nblue,B",
        "label,display_name\n0,red\n1,green\n2,blue",
        "label,2024\nred,1\ngreen,0\nblue,2",
        ",name\n2,blue\n0,red\n1,green",
        ",name\n7,red\n3,green\n9,blue",
        '"red"\n"green"\n"blue"\n\x1a',
        "red\n\ngreen\n\n\ufeffblue\u200b\n",
        "{0: 'red',\n 1: 'green',\n 2: 'blue'}",
        "{'green': 1, 'red': 0, 'blue': 2}",
        "# classes\nCLASSES = (\n 'red',  # warm\n 'green', 'blue',\n)",
        str(np.array(COLOURS)),
        repr(np.array(COLOURS)),
        str(list(np.array(COLOURS))),
        str(dict.fromkeys(COLOURS).keys()),
        str(list(enumerate(COLOURS))),
        '{"0": ["n00", "red"], "1": ["n01", "green"], "2": ["n02", "blue"]}',
        '{"categories": [{"id": 2, "name": "blue"}, {"id": 0, "name": "red"}, {"id": 1, "name": "green"}]}',
    ],
)
def test_only_the_names_are_read(read, suffix, content, count):
    assert read(suffix, content, count) == names_from_text(content.rstrip("\x1a"), "the metadata", count) == COLOURS


@pytest.mark.parametrize("suffix", ["txt", "csv"])
@pytest.mark.parametrize(
    "content",
    [
        "label\nred\ngreen\nblue",
        "Paint\n\nred\ngreen\nblue",
        "Paint\nname\nred\ngreen\nblue",
        "The classes of line 3\nred\ngreen\nblue",
        "Paint\nred;warm\ngreen;cool\nblue;cool",
        "1. red\n2. green\n3. blue",
        "id,name\n1,red\n2,green\n3,blue",
    ],
)
def test_the_count_settles_a_doubtful_title(read, suffix, content):
    assert read(suffix, content, 3) == COLOURS


@pytest.mark.parametrize("word", ["label", "Name", "class", "labels", "id"])
@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("form", ["{name}", "{index},{name}", "{name};part", "{index} {name}"])
@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_a_class_may_be_called_as_a_column_is(read, suffix, form, position, word):
    names = ["box", "cap"]
    names.insert(position, word)
    content = "\n".join(form.format(index=index, name=name) for index, name in enumerate(names))
    assert read(suffix, content, 3) == tuple(names)
    if position:
        assert read(suffix, content) == tuple(names)
    assert read(suffix, "\n".join(["name", *names]), 3) == tuple(names)


@pytest.mark.parametrize("suffix", ["txt", "csv"])
@pytest.mark.parametrize(
    "names",
    [
        ("tench, Tinca tinca", "goldfish, Carassius auratus", "cock"),
        ("[unknown]", "(none)", "{x}"),
        ("first class", "second class"),
        ("1,5 mm", "2,5 mm", "other"),
        ("0", "1", "2"),
        ("empty", "0", "1", "2"),
        ("none", "0 to 5", "6 to 10"),
        ('5" lens', '7" lens'),
        ("background", "red", "green", "blue"),
        ("(0, 2)", "(4, 6)", "(8, 12)"),
        ("[0,10)", "[10,20)"),
        ("(0.5 mm)", "(1 mm)"),
        ("{", "}"),
        (":", "!"),
        ("1. Klasse", "2. Klasse"),
        ("0 stars", "1 stars"),
        ("1 - low", "2 - high"),
        ("grade 0", "grade 1"),
    ],
)
def test_a_plain_list_is_never_cut_to_fit(read, suffix, names):
    for count in (None, len(names)):
        assert read(suffix, "\n".join(names), count) == names
    assert len(read(suffix, "\n".join(COLOURS), 2)) == 3


@pytest.mark.parametrize(
    "names",
    [
        ("ok", "scratch|dent", "scratch|crack"),
        ("scratch | dent", "crack | dent"),
        ("red,large,round", "red,small,round", "blue,small,flat"),
        ("cat;dog", "bird;fish"),
    ],
)
def test_a_text_files_names_may_hold_delimiters_and_a_note_says_so(read, names, caplog):
    assert read("txt", "\n".join(names)) == read("txt", "\n".join(names), len(names)) == names
    assert "each line was taken for one name" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "content", "names"),
    [
        ("csv", "0,tench, Tinca\n1,cock\n2,shark, man-eater", ("tench, Tinca", "cock", "shark, man-eater")),
        ("csv", "name\ncat\ndog\nname\nbird", ("cat", "dog", "bird")),
        ("csv", "name,category\n10,bolt\n20,nut", ("10", "20")),
        ("txt", "0 crane\n1 cock\n2 crane", ("crane", "cock", "crane")),
        ("txt", "{0: 2, 1: 0, 2: 1}", ("2", "0", "1")),
        ("txt", "{20: 1, 10: 0}", ("10", "20")),
        ("json", '{"0": 2, "1": 0, "2": 1}', ("1", "2", "0")),
    ],
)
def test_names_that_look_like_something_else(read, suffix, content, names):
    assert read(suffix, content) == read(suffix, content, len(names)) == names


def test_gaps_may_group_the_names(read):
    assert read("txt", "left eye\nright eye\n\nnose\nchin") == ("left eye", "right eye", "nose", "chin")
    assert read("csv", "0,left eye\n\n1,nose\n2,chin") == ("left eye", "nose", "chin")


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        ("csv", "red,rot\ngreen,grün\nblue,blau", "which column"),
        ("csv", "0,red\n1,red\nTotal,", "which column"),
        ("csv", "id,name,note", "no names"),
        ("csv", "1,red\n2,green\n5,blue", "0 to 2"),
        ("csv", "id,name\n0,tabby, cat\n1,dog", "line 2: more cells"),
        ("csv", "id,name\n0,\n1,dog", "a blank one"),
        ("csv", 'red\n"green\nblue', "line 2: a quote"),
        ("csv", 'id,name,note\n0,red,"5 inch\n1,green,x\n2,blue,7"', "line 2: a quote"),
        ("csv", "id,colour,shade\n0,red,rose\n1,green,lime\n2,blue,navy", "head the names"),
        ("csv", "id,count\n0,5\n1,7\n2,9", "head the names"),
        ("txt", "red\ngr\0een\nblue", "line 2 holds a NUL"),
        ("txt", "red\ngr\x1been\nblue", r"U\+001B"),
        ("json", '["red", "gr\\u0000een"]', r"U\+0000"),
        ("json", '["red", "\\ud800"]', r"U\+D800"),
        ("txt", "{0: 'red',\n 1: 'green,\n 2: 'blue'}", "line 2"),
        ("txt", "['red', open('x')]", "plain values"),
        ("json", "[" * 5000, "not valid"),
        ("txt", "\n \n", "no names"),
    ],
)
def test_a_bad_list_names_its_fault(read, suffix, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(suffix, content, 3)


@given(
    st.lists(st.from_regex(r"[a-cé猫][a-c ,;'\"|]{0,6}[a-c]", fullmatch=True), min_size=2, max_size=5, unique=True),
    st.sampled_from(",;\t"),
)
def test_what_a_program_wrote_reads_back(names, delimiter):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "name"), *enumerate(names)])
    for text in (table.getvalue(), str(names), str(dict(enumerate(names)))):
        assert names_from_text(text, "the text", len(names)) == tuple(names)


@given(st.lists(st.sampled_from([*"01,;\t\"'\n\n :[]{}#", "name", "id", "cat", "sep=;"])), st.integers(0, 4))
def test_any_text_gives_names_or_our_error(pieces, count):
    try:
        names = names_from_text("".join(pieces), "the text", count)
    except InvalidInputError:
        return
    assert all(name and name.isprintable() for name in names)
