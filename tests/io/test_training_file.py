"""What the cells of a small file are read as."""

import pandas as pd
import pytest

from condflow.io.options import ReadOptions, Roles
from condflow.io.training_file import read_training


def read(text, tmp_path, **options):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return read_training(tmp_path / "t.csv", ReadOptions(**options), Roles(["y"], ["x"])).data.X[
        "x"
    ]


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("x;y\n1.234;1\n5;2\n", "'x', row 2: '1.234'.*--decimal", {"decimal": "comma"}, [1234, 5]),
        ("x;y\n5;1\n1,234;2\n", "'x', row 3: '1,234'.*--decimal", {"decimal": "comma"}, [5, 1.234]),
        ('x,y\n"1,234",1\n5,2\n', "row 2: '1,234'.*--decimal", {"decimal": "point"}, [1234, 5]),
        ("x\ty\n12.500\t1\n980\t2\n", "'12.500'.*--decimal", {"decimal": "comma"}, [12500, 980]),
        (
            "x,y\n1.5,1\ntbd,2\n2.5,3\n",
            "row 3: 'tbd'.*--missing",
            {"missing": ["tbd"]},
            [1.5, None, 2.5],
        ),
        (
            "x,y\n1,1\n2,5,2\n3,3\n",
            "Row 3 has 3 fields.*--skip-rows 3",
            {"skip_rows": [3]},
            [1, 3],
        ),
        ("x,y\n1,1\n2,2\nSource\n", "Row 4 has 1 field.*--skip-rows", {"skip_rows": [4]}, [1, 2]),
        ("x,y\n1,1\n1e999,2\n", "row 3: '1e999' is not a finite", {"skip_rows": [3]}, [1]),
        ("x y\n1 1\n2 2\n", "no column 'y'", {"separator": " "}, [1, 2]),
    ],
)
def test_doubt_is_refused_and_the_option_settles_it(text, message, options, expected, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)
    assert read(text, tmp_path, **options).to_list() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n5%,1\n7,2\n", "row 3: '7' stands among values in '%'"),
        ("x,y\n$5,1\n€7,2\n", "row 3: '€7' stands among"),
        ("x;y\n1,5;1\n2.5;2\n1,234;3\n", "row 4: '1,234' can be read in two ways"),
        ("x,y\n2024-01-31,1\n2024-02-30,2\n", "row 3: '2024-02-30' is not a date"),
        ("x,y\n13/01/2024,1\n01/13/2024,2\n01/02/2024,3\n", "row 4.*two ways"),
        ("x,y\n" + "".join(f"24-01-{d},{d}\n" for d in range(10, 29)), "start with its year"),
        ('x,y\n"open,1\n2,2\n', "unclosed quote"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("1,2\n3,4\n", "no column names in row 1"),
        ("x,y\n1,1\n2,2\n3,5,\n", "Row 4 has 3 fields"),
    ],
)
def test_what_cannot_be_read_names_its_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.234,1\n5,2\n", [1.234, 5]),
        ("x;y\n1.234;1,5\n5;2\n", [1234, 5]),
        ("x;y\n0,125;1\n1,234;2\n", [0.125, 1.234]),
        ('x,y\n"12,34,567",1\n.5,2\n', [1234567, 0.5]),
        ("x,y\n06:00,1\n36:00:00,2\n", [0.25, 1.5]),
        ("x,y\n\uff11\uff12.\uff15,1\nNULL,2\n", [12.5, None]),
        ("x,y\n,1\nn/a,2\n", [None, None]),
        ("x,y\n05,1\n117,2\n", [5, 117]),
        ("x,y\n02134,1\n10001,2\n", ["02134", "10001"]),
        ("x,y\nNA,1\nEU,2\n#N/A,3\n", ["NA", "EU", None]),
        ("x,y\nyes,1\nno,2\n", ["yes", "no"]),
        ("x,y\nTrue,1\nno,2\nNA,3\n", [True, False, None]),
        ("x,y\n4,1\n5more,2\n", ["4", "5more"]),
        ("x,y\nTotal,1\nPartial,2\nTotal,3\n", ["Total", "Partial", "Total"]),
        ("x,y\n1,1\n2,2\n3,3\n4,4\n5,5\n15,15\n", [1, 2, 3, 4, 5]),
    ],
)
def test_values_that_need_no_option(text, expected, tmp_path):
    assert read(text, tmp_path).to_list() == expected


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    text = "x,y\n01/02/2024 1:30 PM,1\n03/03/2024,2\n"
    with pytest.raises(ValueError, match=r"row 2: '01/02/2024 1:30 PM'.*--dates day-first"):
        read(text, tmp_path)
    assert str(read(text, tmp_path, dates="day-first")[0]) == "2024-02-01 13:30:00"
    assert str(read(text, tmp_path, dates="month-first")[0]) == "2024-01-02 13:30:00"
    with pytest.raises(ValueError, match=r"row 4: '13/02/2024' is spelled unlike"):
        read(text + "13/02/2024,3\n", tmp_path, dates="month-first")


def test_a_workbooks_own_numbers_are_beyond_doubt(tmp_path):
    frame = pd.DataFrame({"x": [1.234, "2,5", "1.234"], "y": [1, 2, 3]})
    frame.to_excel(tmp_path / "t.xlsx", index=False, engine="xlsxwriter")
    data = read_training(tmp_path / "t.xlsx", ReadOptions(), Roles(["y"])).data
    assert data.X["x"].to_list() == [1.234, 2.5, 1234]


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    frame = pd.DataFrame({"x": ["a", "a", "b"], "z": [1, 2, 3], "y": [4, 5, 7]})
    frame.set_index(["x", "z"]).to_excel(tmp_path / "t.xlsx", engine="xlsxwriter")
    data = read_training(tmp_path / "t.xlsx", ReadOptions(), Roles(["y"])).data
    assert data.X["x"].to_list() == ["a", "a", "b"]


def test_remarks_go_to_the_caller_and_nothing_is_printed(tmp_path, capsys):
    text, remarks = "Title\nx,y\n1,1\n\n2,2\n", []
    read(text, tmp_path)
    read(text, tmp_path, remark=remarks.append)
    assert len(remarks) == 2
    assert capsys.readouterr() == ("", "")


def test_a_target_of_yes_and_no_is_one_and_zero(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,Yes\n2,no\n")
    data = read_training(tmp_path / "t.csv", ReadOptions(), Roles(["y"])).data
    assert data.y["y"].to_list() == [1, 0]
