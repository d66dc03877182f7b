import io
import json
import signal
import subprocess
import sys
import threading
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest

from dgl_textssl.cli import main
from dgl_textssl.data import Layout, ReadOptions, read_corpus
from tests.cli.standin import use
from tests.data.files import save


@pytest.fixture
def predict(monkeypatch, capsys):
    use(monkeypatch)

    def run(text, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert main(["predict", "model", "-", *map(str, flags)]) == 0
        return capsys.readouterr().out

    return run


def test_a_plain_line_is_one_text(predict):
    assert predict("Tea, or rather tea.\n") == 'text,label,probability\n"Tea, or rather tea.",tea,0.6\n'


def test_each_row_keeps_its_place_and_columns(predict):
    assert predict("id;Label;input_Label;text\n01;old;older;a ship\n;;;\n03;;;tea\n").splitlines() == [
        "id,input_Label,input_input_Label,text,label,probability",
        "01,old,older,a ship,ship,0.6",
        ",,,,,",
        "03,,,tea,tea,0.6",
    ]


def test_a_blank_text_gets_no_answer(predict):
    rows = predict('{"text": "tea"}\n{"text": " \\n"}\n{"text": null}\n', "--format", "jsonl", "--top-k", "1")
    answers = [[row["label"], row["probability"], row["label_1"]] for row in map(json.loads, rows.splitlines())]
    assert answers == [["tea", 0.6, "tea"], [None] * 3, [None] * 3]


def test_no_rows_give_a_header(predict):
    assert predict("id,text\n") == "id,text,label,probability\n"
    assert predict("") == "text,label,probability\n"


def test_json_lines_keep_types_and_top_k(predict, monkeypatch):
    use(monkeypatch, (1, 2, 3))
    out = predict('{"n": 7, "meta": {"a": [1]}, "text": "3 3 2", "label": null}\n', "--format", "jsonl", "--top-k", 2)
    assert json.loads(out) == {
        **{"n": 7, "meta": {"a": [1]}, "text": "3 3 2", "input_label": None, "label": 3, "probability": 0.555556},
        **{"label_1": 3, "probability_1": 0.555556, "label_2": 2, "probability_2": 0.333333},
    }
    assert predict("3\n", "--top-k", 99).splitlines()[0].endswith("label_3,probability_3")


def test_several_labels(predict, monkeypatch):
    use(monkeypatch, multilabel=True)
    assert predict("oil tea\nnone\n") == "text,label,probability\noil tea,oil|tea,0.157434\nnone,[],0.296296\n"
    assert json.loads(predict("oil tea\n", "--format", "jsonl"))["label"] == ["oil", "tea"]
    use(monkeypatch, ("a|b", "c", "d"), multilabel=True)
    assert predict("a|b c\n").endswith(',"[""a|b"", ""c""]",0.157434\n')


def test_half_a_pair_is_left_without_a_label(predict, monkeypatch):
    use(monkeypatch).record.layout = Layout(["text"], pair_column="more")
    assert predict("text,more\ntea,\ntea,tea\n").splitlines()[1:] == ["tea,,,", "tea,tea,tea,0.714286"]


def test_an_unsure_row_keeps_all_but_its_label(predict, monkeypatch):
    assert predict("id,text\n1,tea\n2,tea oil\n", "--min-confidence", 0.6, "--top-k", 1).splitlines()[1:] == [
        "1,tea,tea,0.6,tea,0.6",
        "2,tea oil,,0.428571,oil,0.428571",
    ]
    use(monkeypatch, multilabel=True)
    rows = predict("oil\nnone\noil tea\n", "--min-confidence", 0.2, "--format", "jsonl").splitlines()
    assert [tuple(json.loads(row).values())[1:] for row in rows] == [
        (["oil"], pytest.approx(0.6 * 0.8 * 0.8)),
        ([], pytest.approx((2 / 3) ** 3, abs=1e-6)),
        (None, pytest.approx(3 / 7 * 6 / 7 * 3 / 7, abs=1e-6)),
    ]


@pytest.mark.parametrize(
    ("arguments", "stream", "mode"),
    [
        ("data --out data/test.csv --overwrite", None, None),
        ("data --out link.csv --overwrite", None, None),
        ("- --out data/test.csv --overwrite", "stdin", "r"),
        ("data/test.csv", "stdout", "a"),
        ("data", "stdout", "a"),
        ("data --out model/model.json --format jsonl --overwrite", None, None),
    ],
)
def test_no_output_reaches_the_input_or_the_model(tmp_path, monkeypatch, capsys, arguments, stream, mode):
    use(monkeypatch)
    monkeypatch.chdir(tmp_path)
    files = [Path("data/test.csv"), Path("model/model.json")]
    for file in files:
        file.parent.mkdir()
        file.write_text("text\nsome tea\n")
    Path("link.csv").symlink_to(files[0])
    with open(files[0], mode or "r") as file, monkeypatch.context() as patch:
        if stream:
            patch.setattr(sys, stream, file)
        assert main(["predict", "model", *arguments.split()]) == 1
    assert "part of" in capsys.readouterr().err
    assert {file.read_text() for file in files} == {"text\nsome tea\n"}


def test_text_is_inert_on_standard_output_and_whole_in_a_file(predict, tmp_path):
    assert predict("=tea\x1b[2J\x9b\n").splitlines()[1] == "'=tea\\x1b[2J\\x9b,tea,0.6"
    predict("tea\x1b[2J\n", "--out", tmp_path / "out.csv")
    assert "tea\x1b[2J" in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.xlsx"])
def test_the_extension_picks_the_format(predict, tmp_path, name):
    pytest.importorskip("openpyxl")
    assert predict("a ship\nsome tea\n", "--out", tmp_path / name) == ""
    assert (tmp_path / name).read_bytes()[:2] == {"out.csv": b"te", "out.jsonl": b'{"', "out.xlsx": b"PK"}[name]
    assert read_corpus(tmp_path / name, ReadOptions(label_column="label")).labels == ["ship", "tea"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out old.csv", "--overwrite"),
        ("--out in.jsonl --overwrite", "is the input"),
        ("--out nowhere/new.csv", "folder that exists"),
        ("--out new.parquet", "--format"),
        ("--top-k 0", "1 or more"),
        ("--min-confidence 90", "from 0 to 1"),
        ("--min-confidence nan", "from 0 to 1"),
        ("--pair-column text", "single texts"),
        ("--out old.csv --overwrite", "in.jsonl: the record at line 2001"),
    ],
)
def test_a_refusal_loses_nothing(tmp_path, monkeypatch, capsys, flags, cause):
    use(monkeypatch)
    monkeypatch.chdir(tmp_path)
    files = {"old.csv": "kept", "in.jsonl": '{"text": "tea"}\n' * 2000 + "{"}
    for name, content in files.items():
        save(tmp_path, content, name)
    assert main(["predict", "model", "in.jsonl", *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize("form", [("text,id\n", "{},1\n", ""), ("[", '{{"text": "{}"}},', "{}]")], ids=["csv", "json"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, form):
    use(monkeypatch)
    start, row, end = form

    def peak(rows):
        path = save(tmp_path, start + row.format("some tea " * 50) * rows + end, "in")
        tracemalloc.start()
        try:
            assert main(["predict", "model", str(path), "--out", str(tmp_path / "out.csv"), "--overwrite"]) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) * 1.3 > peak(8000)


@contextmanager
def process(*flags):
    command = [sys.executable, "-m", "tests.cli.standin", "predict", "model", "-", *flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], bufsize=0, **pipes) as child:
        watchdog = threading.Timer(60, child.kill)  # a hang becomes a failure
        watchdog.start()
        yield child
        watchdog.cancel()


@pytest.mark.skipif(sys.platform == "win32", reason="needs select() on pipes")
@pytest.mark.parametrize(
    ("start", "row"), [("", "Well, {}\n"), ("id,text\n", "1,{}\n"), ("text\n", "{}\n"), ("", '{{"text": "{}"}}\n\n')]
)
def test_a_pipe_is_answered_line_by_line_until_it_closes(start, row):
    with process() as child:
        child.stdin.write((start + row.format("tea")).encode())
        assert child.stdout.readline().endswith(b"text,label,probability\n")
        assert child.stdout.readline().endswith(b",tea,0.6\n")
        child.stdin.write(row.format("ship").encode())
        assert child.stdout.readline().endswith(b",ship,0.6\n")
        child.stdout.close()
        child.stdin.write(row.format("oil").encode())
        assert child.wait() == 141
        assert b"rror" not in child.stderr.read()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL"])
def test_a_stopped_command_leaves_no_partial_file_for_good(tmp_path, predict, capsys, how):
    out = tmp_path / "out.csv"
    with process("--out", out) as child:
        child.stdin.write(b"id,text\n1,tea\n")
        assert child.stderr.readline().startswith(b"Read as a table")
        assert main(["predict", "model", __file__, "--out", str(out)]) == 1
        assert "Another run is writing" in capsys.readouterr().err
        child.send_signal(signal.Signals[how])
        assert (child.wait(), len(list(tmp_path.iterdir()))) == {"SIGTERM": (143, 0), "SIGKILL": (-9, 2)}[how]
    predict("tea\n", "--out", out)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c():
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        pytest.skip("SIGINT is ignored here, and so it would be in the child")
    with process() as child:
        child.stdin.write(b"tea\n")
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.wait() == 130
        assert child.stderr.read().splitlines()[-1] == b"textssl: interrupted"


@pytest.mark.parametrize(("mark", "chance"), [(";", "0,6"), (",", "0.6")])
def test_output_for_the_excel_that_saved_the_input(tmp_path, monkeypatch, capsys, mark, chance):
    use(monkeypatch)
    command = ["predict", "model", str(save(tmp_path, f"\ufeffid{mark}text\r\n1.5{mark}tea for Zoë\r\n")), "--out"]
    assert main([*command, str(tmp_path / "plain.csv")]) == 0
    assert "--format excel-csv" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "out.csv"), "--format", "excel-csv"]) == 0
    meant = f"\ufeffid|text|label|probability\r\n1.5|tea for Zoë|tea|{chance}\r\n".replace("|", mark)
    assert (tmp_path / "out.csv").read_bytes() == meant.encode()
