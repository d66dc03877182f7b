"""An option that the format at hand cannot honour is refused."""

import pytest

from dgl_textssl.data import ReadOptions, read_corpus
from dgl_textssl.errors import InputError
from tests.data.files import ROWS, read, save, streamed, table

OPTIONS = {"delimiter": ";", "quote": "none", "header": True, "header_rows": 2, "sheet": "1"}


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ('{"text": "a", "label": "b"}', None),
        ("__label__a one\n", None),
        ("@relation r\n@attribute text string\n@data\none\n", None),
        ("one\n", "lines"),
    ],
)
def test_options_of_tables_are_refused_elsewhere(tmp_path, content, kind, option):
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')} does not apply, since the data is read as"):
        read(tmp_path, content, "data", input_format=kind, **{option: OPTIONS[option]})


@pytest.mark.parametrize("options", [{"delimiter": ";"}, {"input_format": "lines"}, {"header": False}])
def test_a_folder_of_texts(tmp_path, options):
    save(tmp_path, "one", "a/1.txt")
    with pytest.raises(InputError, match="does not apply, since the data is read as one text a file"):
        read_corpus(tmp_path, ReadOptions(**options))


@pytest.mark.parametrize("magic", [b"PK\x03\x04", b"PAR1\x15"])
@pytest.mark.parametrize("options", [{"encoding": "utf-8"}, {"delimiter": ";"}, {"input_format": "csv"}])
def test_binary_formats(tmp_path, magic, options):
    with pytest.raises(InputError, match=f"--{next(iter(options)).replace('_', '-')}"):
        read(tmp_path, magic, **options)


def test_tsv_means_tabs(tmp_path):
    assert read(tmp_path, "one,a\ntwo,b\nthree,a\n", input_format="tsv").texts == ["one,a", "two,b", "three,a"]


@pytest.mark.parametrize("option", ["exact_labels", "merge_rows"])
def test_options_of_labels_need_labels(tmp_path, option):
    with pytest.raises(InputError, match="no labels were found"):
        read(tmp_path, "one\ntwo\n", "data", **{option: True})
    with pytest.raises(InputError, match="labels are not read"):
        streamed(save(tmp_path, table(ROWS)), **{option: True})
