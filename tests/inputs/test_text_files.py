"""Encodings and quotes, which every table that we read shares."""

# ruff: noqa: RUF001

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio import InvalidInputError
from sufficio.inputs.text_files import parse_table
from sufficio.progress import on_standard_error
from sufficio.text_decoding import decode_text

ROWS = "file,label\n" + "".join(f"images/{number}.png,dog\n" for number in range(12_000))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["", "≥", "a\n🍒\n", "ARROW1\nARROW2", "%PDF-é", "a\x1bb", "+AGE-", "~{ab~}", ROWS + "x,≥60"], ids=range(9)
)
def test_unicode_is_always_right_and_needs_no_note(text, encoding, capsys):
    with on_standard_error():
        assert decode_text(text.encode(encoding), "x") == text
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "grün\r\nweiß\r\nblau\r\n"),
        ("cp1252", "dog\ncafé"),
        ("cp1252", "file,label\r\na.png,25 °C\r\nb.png,ok\r\nc.png,25 °C\r\n"),
        ("cp1252", ROWS + "x.png,20 €\n"),
        ("cp1250", "žlutá hruška\r\nčerný rybíz\r\n"),
        ("cp1251", "годный\r\nцарапина\r\nтрещина\r\n"),
        ("cp1253", "κόκκινο\r\nπράσινο\r\n"),
        ("cp1254", "kırmızı\r\nyeşil\r\n"),
        ("cp932", "良品\r\n不良品\r\n"),
        ("gbk", "红色\r\n绿色\r\n蓝色\r\n"),
        ("cp949", "정상\r\n불량\r\n긁힘\r\n"),
    ],
    ids=range(11),
)
def test_a_code_page_is_read_and_the_guess_is_told(encoding, text, capsys):
    with on_standard_error():
        assert decode_text(text.encode(encoding), "x") == text
    assert "save the file as UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('file,label,note\na.png,red,"5 inch\nb.png,green,\nc.png,blue,\n', 2),
        ('file,label,note\na.png,red,\nb.png,green,"5 inch', 3),
        ('Title\n\nfile,"label\na.png,red\n', 3),
        ('file,label,note\na.png,red,"5 inch\nb.png,green,\nc.png,blue,"7 inch\nd.png,red,\n', 2),
        ('file,label,note\na.png,red,"5 inch\nb.png,green,"fine"\n', 2),
        ('file,label,note\na.png,red,"5 inch\nb.png,green\nc.png,blue,7"\nd.png,red,\n', 2),
        ('file,note,label\na.png,"5 inch,red\nb.png,7",blue\n', 2),
        ('file;label;note\na1;red;"\nb2;green;"\n', 2),
        ('file,label,note\na.png,red,"big\nb.png, red, ok\nc.png, red, lens 5"\n', 2),
        ('file,label,note\na.png,red,"big\nb.png,red,ok, fine\nc.png,red,a, lens 5"\n', 2),
        ('note,file\n"big,a.png\n5",b.png\n', 2),
        ('file, label, note\na.png, red, "5 inch\nb.png, blue, 7"\n', 2),
        ('file,label,note\na.png,"red,\nb.png,green,\nc.png,blue,7"\n', 2),
        ('file,label\n"a.png,red\nb.png",green\n', 2),
        ('file\n"a.png\nb.png"\n', 2),
        ('file,label,note\na.png,red,"two\nlines"\nb.png,red,"open\n', 4),
    ],
)
def test_a_stray_quote_names_its_line(text, line):
    with pytest.raises(InvalidInputError, match=f"set.csv, line {line}: a quote"):
        parse_table(text, "set.csv", {"file"})


@pytest.mark.parametrize("columns", [("file", "note"), ("file", "note", "id"), ("id", "file", "note")])
@given(
    note=st.lists(
        st.sampled_from(["scratch", "left, top, back", 'a 5" lens', "", "see b.png", "1, 2", "Dear Ann,", "3"]),
        min_size=1,
        max_size=4,
    ).map(lambda lines: "\n".join(["seen twice", *lines, "ok, or not"])),
    delimiter=st.sampled_from(",;\t"),
)
def test_a_cell_of_several_lines_is_kept(columns, note, delimiter):
    rows = [{column: {"file": f"{n}.png", "note": note, "id": str(n)}[column] for column in columns} for n in range(2)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([columns, *(row.values() for row in rows)])
    assert [cells for _, cells in parse_table(text.getvalue(), "x", {"file"}).rows] == rows


@pytest.mark.parametrize("columns", [("file", "label", "note"), ("id", "file", "note"), ("note", "file", "id")])
@pytest.mark.parametrize(
    "note", ["dent\nscratch,rust,crack", "10,20,30\n40,50,60", "price:\n1,200 USD", "Ship to\n12,High Street"]
)
def test_a_cell_that_only_might_hold_rows_is_kept_and_told_once(columns, note, caplog):
    rows = [{column: {"file": f"{n}.png", "note": note}.get(column, str(n)) for column in columns} for n in range(2)]
    text = io.StringIO()
    csv.writer(text).writerows([columns, *(row.values() for row in rows)])
    assert [cells for _, cells in parse_table(text.getvalue(), "x", {"file"}).rows] == rows
    assert ["lines 2 to 3, 4 to 5" in message for message in caplog.messages] == [True]


def test_quotes_that_lose_nothing_are_allowed():
    table = parse_table('file,"long\nnote"\n"a.png" ,5" lens\nb.png,"big" one\nc.png,"x\ny" \n', "x", {"file"})
    assert [(line, *cells.values()) for line, cells in table.rows] == [
        (3, "a.png", '5" lens'),
        (4, "b.png", "big one"),
        (5, "c.png", "x\ny"),
    ]
