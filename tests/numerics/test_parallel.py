import threading

import pytest

from condflow.numerics.parallel import spread


def test_work_runs_side_by_side_and_nested_work_stays_in_its_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    both = threading.Barrier(2, timeout=60)

    def work(item):
        both.wait()
        return item, set(spread(lambda _: threading.get_ident(), range(5))) - {
            threading.get_ident()
        }

    assert spread(work, "ab") == [("a", set()), ("b", set())]


def test_an_error_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with pytest.raises(ZeroDivisionError):
        spread(lambda x: 1 / x, [1, 0, 2])
