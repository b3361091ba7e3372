"""Walking folders, and finding the files that a table names."""

import os
import unicodedata

import pytest

from sufficio import InvalidInputError
from sufficio.inputs.datasets import read_dataset
from sufficio.progress import on_standard_error


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def read(folder, capsys):
    with on_standard_error():
        return [row.file.name for row in read_dataset(folder)], capsys.readouterr().err


def test_one_note_tells_what_was_left_out(tmp_path, capsys):
    fill(tmp_path, "a.HEIC", "b.heif", "a.MOV", "b.dng", "c.jxl", "sub/d.pdf", ".e.png", ".cache/f.png")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    files, note = read(tmp_path, capsys)
    assert files == ["a.HEIC", "b.heif"]
    assert note == (
        f"In {tmp_path}, skipped 4 in no image format that can be read (a.MOV, b.dng, c.jxl, ...); "
        "2 hidden (.cache, .e.png); 1 already read through another link (sub/loop).\n"
    )


def test_a_file_managers_litter_needs_no_note(tmp_path, capsys):
    fill(tmp_path, "a.png", "._a.png", ".DS_Store", "Thumbs.db", "Desktop.ini", "__MACOSX/._a.png")
    assert read(tmp_path, capsys) == (["a.png"], "")


def test_a_folder_with_no_image_says_what_it_has(tmp_path):
    fill(tmp_path, "a.cr3")
    with pytest.raises(InvalidInputError, match=r"no images.*a\.cr3"):
        read_dataset(tmp_path)


def test_images_that_the_folders_table_leaves_out_are_told(tmp_path, capsys):
    fill(tmp_path, "images/a.png", "images/b.png")
    (tmp_path / "labels.csv").write_text("file\nIMAGES\\A.png\n")
    assert read(tmp_path, capsys) == (["a.png"], f"In {tmp_path}, skipped 1 not listed in labels.csv (images/b.png).\n")


def test_unlisted_subfolders_and_images_known_by_content_are_told(tmp_path, capsys):
    fill(tmp_path, "a.png", "later/deep/b.png", ".cache/c.png", "notes.xml")
    (tmp_path / "d.jfif").write_bytes(b"\xff\xd8\xff\xe0\0\x10JFIF\0\1")
    (tmp_path / "labels.csv").write_text("file\na.png\n")
    assert "skipped 2 not listed in labels.csv (d.jfif, later/deep/b.png)" in read(tmp_path, capsys)[1]


@pytest.mark.parametrize("form", ["IMAGES/É{}.PNG", "C:\\Set\\images\\É{}.png", "{folder}/Images/É{}.png"])
def test_paths_in_the_wrong_case_list_each_folder_once(form, tmp_path, monkeypatch):
    names = [unicodedata.normalize("NFD", f"images/é{number}.png") for number in range(50)]
    fill(tmp_path, *names)
    (tmp_path / "set.csv").write_text("\n".join(["file", *(form.format(n, folder=tmp_path) for n in range(50))]))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    assert [row.file for row in read_dataset(tmp_path / "set.csv")] == [tmp_path / name for name in names]
    assert len(listed) == len(set(listed)) > 0
