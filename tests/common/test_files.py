import pytest

from mmga.common.files import sync_many, write_then_rename


@pytest.mark.parametrize("durable", [False, True])
def test_a_file_is_replaced_only_when_it_is_whole(tmp_path, durable):
    path = tmp_path / "report.txt"
    path.write_text("old")
    with write_then_rename(path, durable=durable) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "report.txt"
    path.write_text("old")

    def write_half():
        with write_then_rename(path) as temporary:
            temporary.write_text("ne")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("count", [0, 1, 200])
def test_each_of_many_files_is_synced_once(tmp_path, monkeypatch, count):
    paths, synced = [tmp_path / str(number) for number in range(count)], []
    monkeypatch.setattr("mmga.common.files.sync", synced.append)
    sync_many(paths)
    assert sorted(synced) == sorted(paths)


def test_one_failed_sync_among_many_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        sync_many([tmp_path] * 100 + [tmp_path / "gone"])
