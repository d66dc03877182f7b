import pytest

from bench import commands, records


def test_a_wrong_answer_is_not_timed():
    case = commands.Case(["-c", "print({lines} * 'row\\n', end='')"], commands.CASES["`predict`"].is_right)
    assert commands.seconds_of(case, records.ROOT, {"lines": "3"}, 3) > 0
    with pytest.raises(SystemExit, match="wrong"):
        commands.seconds_of(case, records.ROOT, {"lines": "2"}, 3)


def test_the_table_has_a_ratio_where_the_other_checkout_ran():
    rows = [{"title": "x", "size": 10, "seconds": 2, "against": 8}, {"title": "x", "size": 100, "seconds": 3}]
    assert "| x | 2.00 | 0.25x | 3.00 | - |" in commands.table({"rows": rows, "against": "abc"})
    assert "| x | 2.00 | 3.00 |" in commands.table({"rows": rows, "against": None})
