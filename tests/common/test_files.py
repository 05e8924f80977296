import pytest

from mmga.common.files import write_then_rename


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
