import math

from benchmarks.known_truth import __main__ as command
from benchmarks.known_truth.figures import Figure


def test_a_figure_is_off_by_a_factor_in_either_direction():
    assert Figure("low", 0.25, 0.8, 1.25).off_by == Figure("high", 4, 0.8, 1.25).off_by == 4
    assert Figure("error", 0.06, 0, 0.02, ideal=0).off_by == 3
    assert Figure("failed", math.nan, 0.8, 1.25).off_by == math.inf


def test_a_run_fills_its_page_and_skips_what_is_stored(tmp_path, monkeypatch):
    calls, page = [], tmp_path / "page.md"

    def check():
        calls.append(1)
        yield Figure("right", 1.1, 0.8, 1.25)
        yield Figure("wrong", 0.4, 0.8, 1.25)

    page.write_text("<!-- part -->\n<!-- end -->")
    monkeypatch.setattr(command, "RESULTS", tmp_path)
    monkeypatch.setattr(command, "PARTS", {"part": ({"kind": {"case": check}}, page)})
    for redo in (False, False, True):
        command.run("part", "", redo)
    assert len(calls) == 2
    assert "| all | 1 of 2 | 1 | 2.50 | case: wrong |" in page.read_text()
