import errno
import os

import pytest

from dgl_textssl.errors import InputError
from dgl_textssl.report.files import check_page_path, write_page
from tests.report.pages import report


def test_a_page_replaces_a_page_and_another_file_only_on_request(tmp_path):
    path = tmp_path / "page.html"
    path.write_text("<!doctype html><p>Mine")
    with pytest.raises(InputError, match="not a page that textssl wrote"):
        write_page(path, report([]))
    assert path.read_text() == "<!doctype html><p>Mine"
    write_page(path, report([]), overwrite=True)
    write_page(path, report([], title="é"))
    assert path.read_text("utf-8") == report([], title="é") and os.listdir(tmp_path) == ["page.html"]


@pytest.mark.parametrize(
    ("name", "cause"), [("data.csv", "must end in .html"), ("no/page.html", "no folder"), ("d.html", "plain file")]
)
def test_bad_paths_are_refused_even_with_overwrite(tmp_path, name, cause):
    (tmp_path / "d.html").mkdir()
    with pytest.raises(InputError, match=cause):
        check_page_path(tmp_path / name, overwrite=True)


def test_an_unwritable_folder_is_found_early(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    with pytest.raises(InputError, match="Permission denied"):
        check_page_path(tmp_path / "page.html")


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link.html").symlink_to("real.html")
    write_page(tmp_path / "link.html", report([]))
    assert (tmp_path / "link.html").is_symlink() and (tmp_path / "real.html").read_text("utf-8") == report([])
