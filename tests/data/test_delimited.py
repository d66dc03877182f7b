import contextlib
import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgl_textssl.data import stream_texts
from dgl_textssl.errors import InputError, LimitError
from tests.data.files import ROWS, SIMPLE, noted, pairs, read, save, streamed, table

FLIPPED = [(label, text) for text, label in ROWS]


def unquoted(rows, header="", mark=","):
    return header + "".join(mark.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
@pytest.mark.parametrize("header", [("text", "label"), ("Anliegen", "Abteilung"), None])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("style", [{}, {"quoting": csv.QUOTE_ALL}, {"quotechar": "'", "quoting": csv.QUOTE_ALL}])
def test_dialects(tmp_path, name, header, delimiter, style):
    assert pairs(read(tmp_path, table(ROWS, header, delimiter=delimiter, **style), name)) == ROWS
    assert streamed(tmp_path / name) == [text for text, _ in ROWS]


SAME_AS_CLEAN = {
    "title": "Tickets of March\n\n" + table(ROWS),
    "padded title": "Tickets of March,\n,\n" + table(ROWS),
    "title that is a column's name": "Feedback\n" + table(ROWS),
    "title with commas": "Tickets, March, all teams\nExported:,2024-03-31\n" + table(ROWS),
    "title of known words": "Date,2024-03-31\nName,Report\n\n" + table(ROWS),
    "title, unknown names": "Bericht\n" + table(ROWS, ("Anliegen", "Abteilung")),
    "wide title, unknown names": "Stand:,März\n\n" + table(ROWS, ("Anliegen", "Abteilung")),
    "title, no header": "Tickets of March\n\n" + table(ROWS, None),
    "title above labels": "Tickets of March\n" + table(FLIPPED, None),
    "footer below labels": table(FLIPPED, ("label", "text")) + "Total: 6 rows\n",
    "sep line": "sep=;\n" + table(ROWS, delimiter=";"),
    "markdown fence": f"```csv\n{table(ROWS)}```\n",
    "empty rows": "\n,\n" + table(ROWS[:2]) + "\n,\n \n" + table(ROWS[2:], None) + ",\n\n",
    "joined files": table(ROWS[:3]) + "\ufeff" + table(ROWS[3:]),
    "ctrl-z": table(ROWS) + "\x1a",
    "no last line end": table(ROWS).rstrip(),
    "trailing delimiter": table([(*row, "") for row in ROWS]),
    "padded columns": table([(*row, "", "") for row in ROWS], ("text", "label", "", "")),
    "unnamed label": table(ROWS, ("text", "")),
    "spaced": "label, text\n" + "".join(f"{label}, {table([[text]], None, quoting=1)}" for text, label in ROWS),
    "backslashes": table(ROWS, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "shouting": table(ROWS, (" TEXT ", "Label")),
    "russian": table(FLIPPED, ("Категория", "Текст")),
    "chinese": table(FLIPPED, ("标签", "文本")),
    "question": table(ROWS, ("What went wrong with your order?", "Category")),
    "pandas": table([(index, *row) for index, row in enumerate(ROWS)], ("", "text", "label")),
    "pandas, no names": table([(index, *row) for index, row in enumerate(ROWS)], ("", "0", "1")),
    "r": table([(index, *row) for index, row in enumerate(ROWS, 1)]),
    "ids, no header": table([(f"T-{index}", *row) for index, row in enumerate(FLIPPED)], None),
    "label named as a class": table(ROWS, ("message", "billing")),
    "same name twice": table([(*row, index) for index, row in enumerate(ROWS)], ("text", "label", "text")),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_tables_as_people_save_them(tmp_path, form):
    assert pairs(read(tmp_path, SAME_AS_CLEAN[form])) == ROWS


SPILLED = {
    "text first": unquoted(SIMPLE, "text,label\n"),
    "text last": unquoted([row[::-1] for row in SIMPLE], "label,text\n"),
    "text first, no header": unquoted(SIMPLE),
    "text last, no header": unquoted([row[::-1] for row in SIMPLE]),
    "text between": unquoted([(str(index), *row) for index, row in enumerate(SIMPLE)], "id,text,label\n"),
    "unnamed columns": table([[label, *text.split(","), "", ""][:4] for text, label in SIMPLE], ("v1", "v2", "", "")),
}


@pytest.mark.parametrize("form", SPILLED)
def test_spilled_text_is_joined(tmp_path, form):
    corpus = read(tmp_path, SPILLED[form])
    assert pairs(corpus) == SIMPLE
    assert noted(corpus, "kept as further columns: 2")


def test_every_text_may_spill(tmp_path):
    rows = [(f"Order {number} is late, and so is {number + 1}", "ab"[number % 2]) for number in range(8)]
    assert pairs(read(tmp_path, unquoted(rows, "text,label\n"))) == rows
    assert noted(read(tmp_path, unquoted(rows)), "--text-column")  # without a header, three columns are as likely


@pytest.mark.parametrize("layout", ["{0},{1}\n", "{1},{0}\n", "T-{2},{0},{1}\n", "{2},{1},{0}\n"])
def test_uneven_rows_that_all_spill_need_a_header(tmp_path, layout):
    rows = [(f"Order {n} is late" + f", by {n} days" * (1 + n % 3), "ab"[n % 2]) for n in range(12)]
    content = "".join(layout.format(*row, n) for n, row in enumerate(rows))
    with pytest.raises(InputError, match="add a header"):
        read(tmp_path, content)
    assert pairs(read(tmp_path, layout.replace("T-", "").format("text", "label", "id") + content)) == rows


def test_a_first_row_that_spills_is_no_header(tmp_path):
    rows = [("Oil, gas, coal", "billing"), *SIMPLE]
    assert pairs(read(tmp_path, unquoted(rows))) == rows


def test_single_quotes_only_where_needed(tmp_path):
    rows = [*SIMPLE[3:5] * 9, ("It's here", "billing"), ("'Quoted' it was", "billing")]
    assert pairs(read(tmp_path, table(rows, delimiter="|", quotechar="'"))) == rows


def test_speech_in_a_spilled_text_keeps_its_quotes(tmp_path):
    rows = [*SIMPLE, ('She said, "no", and left', "billing")]
    assert pairs(read(tmp_path, unquoted(rows, "text,label\n"))) == rows


def test_few_labels_and_no_header(tmp_path):
    rows = [(f"Text number {number}", "ab"[number % 2] if number > 93 else None) for number in range(100)]
    assert pairs(read(tmp_path, table(rows, None))) == rows
    assert pairs(read(tmp_path, table([(number, *row) for number, row in enumerate(rows)], None))) == rows


def test_half_a_text_never_becomes_a_label(tmp_path):
    assert pairs(read(tmp_path, table(ROWS) + "Hello, is anyone there?,\n"))[-1] == ("Hello, is anyone there?", None)
    with pytest.raises(InputError, match=r"line 9 has 3 cells.*--delimiter"):
        read(tmp_path, table(ROWS) + "one,two,three\n")


def test_a_remark_beside_a_row_is_not_its_label(tmp_path):
    with pytest.raises(InputError, match="line 9 has 3 cells"):
        read(tmp_path, table(ROWS) + "Refund me,billing,check this\n")
    corpus = read(tmp_path, table(ROWS, ("text", "label", "")) + "Refund me,billing,check this\n")
    assert pairs(corpus)[-1] == ("Refund me", "billing")
    assert corpus.columns == {"column 3": [""] * 6 + ["check this"]}


@given(st.lists(st.lists(st.sampled_from(["a", "b", " c d", "URGENT", ""]), min_size=1, max_size=5), max_size=5))
def test_no_cell_is_dropped(tmp_path_factory, rows):
    path = save(tmp_path_factory.getbasetemp(), unquoted([("one", "a"), ("two", "b"), *rows], "text,label\n"))
    with contextlib.suppress(InputError), stream_texts(path) as stream:
        kept = "".join(cell for batch in stream.batches for _, fields in batch for cell in fields.values())
        assert kept.replace(",", "") == "oneatwob" + "".join(map("".join, rows))


@pytest.mark.parametrize("mark", ",\t")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "strays",
    [
        ['"Never closed', "plain", "plain too"],
        ['"Great" they said', 'a 5" nail', '"Opened'],
        ['"Opened', '"Opened again', '"And again'],
    ],
)
def test_stray_quotes_swallow_nothing(tmp_path, mark, order, strays):
    rows = [(text, "ab"[index % 2]) for index, text in enumerate(["first one", "second one", *strays, "last one"])]
    corpus = read(tmp_path, unquoted([row[::order] for row in [("text", "label"), *rows]], mark=mark))
    assert pairs(corpus) == rows
    assert noted(corpus, "stray quote")


@pytest.mark.parametrize("order", [1, -1])
def test_lines_with_commas_stay_in_their_quoted_text(tmp_path, order):
    rows = [(f"Hello, team\nOrder {number}, sadly, is late\nThanks, me", "ab"[number % 2]) for number in range(6)]
    assert pairs(read(tmp_path, table([row[::order] for row in rows], ("text", "label")[::order]))) == rows


def test_long_documents_without_a_header(tmp_path):
    rows = [
        ("\n".join(f"Line {line} of {number}, more" for line in range(300)), "ab"[number % 2]) for number in range(5)
    ]
    assert pairs(read(tmp_path, table(rows, None), "data.txt")) == rows


@pytest.mark.parametrize("line", ["some words, here\n", "one, two, three\n"])
def test_a_text_longer_than_the_sample_is_not_cut_into_rows(tmp_path, line):
    rows = [(line * 6000 + "the end, at last", "a"), ("short", "b")]
    assert pairs(read(tmp_path, table(rows))) == rows


@given(
    st.lists(st.lists(st.sampled_from(["x,a", "y,b", "a,x", "b,y", "z"]), min_size=1, max_size=4), min_size=1),
    st.sampled_from([1, -1]),
    st.sampled_from(",\t"),
)
def test_a_strict_parse_is_never_overruled(tmp_path_factory, texts, order, mark):
    rows = [("\n".join(lines).replace(",", mark), "ab"[n % 2]) for n, lines in enumerate([["one"], ["two"], *texts])]
    content = table([row[::order] for row in rows], ("text", "label")[::order], delimiter=mark)
    assert pairs(read(tmp_path_factory.getbasetemp(), content)) == rows


@pytest.mark.parametrize(("early", "late"), [('"Great" they said', "plain"), ("plain", '"Great" they said')])
def test_beside_a_stray_quote_joined_rows_need_the_flag(tmp_path, early, late):
    rows = [(early, "a"), ("more", "b"), ('"Opened', "a"), ('a screen of 15"', "b"), (late, "a")]
    with pytest.raises(InputError, match=r"has a stray quote.*from line 4 on.*--quote none"):
        read(tmp_path, unquoted(rows, "text,label\n"))
    assert pairs(read(tmp_path, unquoted(rows, "text,label\n"), quote="none")) == rows


@pytest.mark.parametrize("cell", ['"Dear team\nhe said "no"\nBye",a\n', '"Dear team\ncut sho'])
def test_a_broken_cell_of_several_lines_is_not_cut_into_rows(tmp_path, cell):
    with pytest.raises(InputError, match="quote at line 9 is not closed"):
        read(tmp_path, table(ROWS) + cell)


def test_an_open_quote_at_the_length_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("dgl_textssl.data.limits.DOCUMENT_CHARACTERS", 100_000)
    with pytest.raises(LimitError, match=r"quoted text at line 2 .*--quote none"):
        read(tmp_path, table([("some text\n" * 12_000, "a")]))


def test_quote_flag_settles_rows_inside_a_text(tmp_path):
    content = 'label,text\na,"one\nb,two"\nb,three\na,four\n'
    assert read(tmp_path, content, quote="none").texts == ['"one', 'two"', "three", "four"]
    assert read(tmp_path, content).texts == ["one\nb,two", "three", "four"]
    assert noted(read(tmp_path, content), "--quote none")


def test_quotes_that_never_pair_take_bounded_time(tmp_path):
    with pytest.raises(InputError, match="--quote none"):
        read(tmp_path, "text,label,more\n" + 'x",y,"z\n' * 20_000)


@pytest.mark.parametrize(
    "rows",
    [
        [("How do I pay", "question"), ("It broke", "complaint"), ("Where is it", "question")],
        [("How do I pay", "question"), ("Feedback", "question"), ("Where is it", "question")],
        [("No", "a"), ("Yes please", "b"), ("Maybe later on", "a"), ("Not at all", "b")],
        [("A text about the only goat.", "goat"), *ROWS],
        [("A first text without a label", None), *ROWS],
        [("ok", "1"), ("a much longer text than that", "0"), ("another much longer text", "0")],
    ],
)
def test_a_first_row_of_data_is_kept(tmp_path, rows):
    assert pairs(read(tmp_path, table(rows, None))) == rows


def test_cells_that_repeat_a_name_do_not_hide_the_header(tmp_path):
    rows = [*ROWS, ("text", "billing"), ("A label came off", "label")]
    assert pairs(read(tmp_path, table(rows))) == rows


def test_header_flags(tmp_path):
    content = table(ROWS, ("Anliegen", "Abteilung"))
    assert noted(read(tmp_path, content), "--no-header")
    assert pairs(read(tmp_path, content, header=False)) == [("Anliegen", "Abteilung"), *ROWS]
    assert pairs(read(tmp_path, table(ROWS, None), header=True)) == ROWS[1:]


@pytest.mark.parametrize("mark", ["~", " ::: ", "||", "<SEP>"])
def test_any_delimiter_can_be_given(tmp_path, mark):
    rows = [*ROWS, (f"one{mark}two", "billing"), ('"Great" they said', "billing")]
    content = table(ROWS, delimiter="~").replace("~", mark) + f'"one{mark}two"{mark}billing\n' + mark.join(rows[-1])
    assert pairs(read(tmp_path, content, delimiter=mark)) == rows
    with pytest.raises(InputError, match="the mark itself"):
        read(tmp_path, content, delimiter="colon")


@pytest.mark.parametrize("header", ["text\n", "Review\n", ""])
def test_one_column_keeps_its_commas_and_empty_rows(tmp_path, header):
    path = save(tmp_path, header + 'Hi, there\n\n"Quoted, too"\nLate, wet, and torn\n')
    assert streamed(path) == ["Hi, there", "", "Quoted, too", "Late, wet, and torn"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Exxon agreed, at last, to buy it."],
        ["No,thanks"],
        ["text"],
        ["Review", "is overdue"],
        ["great,review"],
        ["Hi, my order is late", "Hi, I want a refund", "Hi, it broke"],
        ["It cost 1,000 dollars", "We sold 2,500 more", "Only 3,100 left"],
        ['"Quoted" at first', "", '"Wholly quoted"', "a;b", "a|b"],
        ["包裹没到,请查", "收费错误,退款", "无法登录,帮忙"],
        ["[urgent] it broke", "{sigh} again"],
        ["What does __label__x mean here?"],
    ],
)
def test_plain_lines_are_one_text_each(tmp_path, lines):
    assert streamed(save(tmp_path, "\n".join(lines) + "\n", "texts")) == lines


def test_the_csv_module_is_left_as_it_was(tmp_path):
    before = csv.field_size_limit()
    assert read(tmp_path, table([("word, " * 50_000 + "end", "a")])).texts == ["word, " * 50_000 + "end"]
    assert csv.field_size_limit() == before


def test_too_many_columns(tmp_path):
    with pytest.raises(LimitError, match="columns"):
        read(tmp_path, "text,label" + ",c" * 20_000 + "\na,b\n")
