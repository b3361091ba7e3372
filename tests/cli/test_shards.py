import json

from tests.support.traffic import write_dataset


def files_in(*results):
    return sorted(json.loads(line)["file"] for result in results for line in result.read_text().splitlines())


def test_shards_cover_the_data_set_once_and_resume(cli, colours, tmp_path):
    folder, results = write_dataset(tmp_path / "data", 10), [tmp_path / f"out/{index}.jsonl" for index in range(3)]
    for index, result in enumerate(results):
        assert cli("audit", colours, folder, "--shard", f"{index}/3", "-o", result).status == 0
    assert files_in(*results) == sorted(map(str, folder.iterdir()))
    whole = results[0].read_bytes()
    results[0].write_bytes(whole[: len(whole) * 5 // 8])
    assert "already has 2 of 4" in cli("audit", colours, folder, "--shard", "0/3", "-o", results[0]).err
    assert results[0].read_bytes() == whole
    assert cli("audit", colours, folder, "--shard", "11/12", "--json").out == ""


def test_a_failed_image_is_tried_again_and_appears_once(cli, colours, tmp_path):
    folder, result = write_dataset(tmp_path / "data", 3), tmp_path / "out.jsonl"
    (folder / "1.png").write_bytes(b"")
    assert cli("audit", colours, folder, "-o", result).status == 1
    (folder / "1.png").write_bytes((folder / "0.png").read_bytes())
    assert cli("audit", colours, folder, "-o", result).status == 0
    assert (len(files_in(result)), "error" in result.read_text()) == (3, False)


def test_another_runs_file_is_left_alone(cli, colours, tmp_path):
    folder, result = write_dataset(tmp_path / "data", 2), tmp_path / "out.jsonl"
    cli("audit", colours, folder, "-o", result)
    (tmp_path / "notes.txt").write_text("mine")
    for file, message in ((result, "this run has"), (tmp_path / "notes.txt", "something other than audits")):
        before = file.read_bytes()
        assert message in cli("audit", colours, folder, "-o", file, "--budget", 5).err
        assert file.read_bytes() == before
    assert "from 0 to N − 1" in cli("audit", colours, folder, "--shard", "3/3").err
