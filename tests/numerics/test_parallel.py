import multiprocessing
import threading
import time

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


@pytest.mark.parametrize("failing", ["caller", "condflow"])
def test_after_an_error_in_any_thread_no_more_work_starts(failing, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    both, started = threading.Barrier(2, timeout=60), []

    def work(item):
        started.append(item)
        if item < 2:
            both.wait()
        if threading.current_thread().name.startswith("condflow") == (failing == "condflow"):
            raise KeyboardInterrupt
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        spread(work, range(1000))
    assert len(started) < 500
    assert spread(abs, [-1, -2, -3]) == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_threads_of_its_own(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert spread(abs, [-1, -2]) == [1, 2]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(spread, [abs, [-1, -2]]).get(60) == [1, 2]
