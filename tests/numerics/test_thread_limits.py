import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sklearn.cluster  # noqa: F401  (loads BLAS and OpenMP)
from threadpoolctl import threadpool_info

from condflow.numerics.thread_limits import one_blas_thread, one_openmp_thread


def blas_threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


@pytest.mark.skipif(blas_threads() <= {1}, reason="BLAS has no threads to lose")
@pytest.mark.parametrize("limit", [one_blas_thread, one_openmp_thread])
def test_overlapping_limits_give_blas_its_threads_back(limit):
    entered, first_left = threading.Event(), threading.Event()

    def second():
        with limit():
            entered.set()
            first_left.wait(60)
            return blas_threads()

    before = blas_threads()
    with ThreadPoolExecutor(1) as pool:
        with one_blas_thread():
            later = pool.submit(second)
            entered.wait(60)
        first_left.set()
        assert later.result() == {1}
        assert blas_threads() == before
