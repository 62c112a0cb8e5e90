from threadpoolctl import threadpool_info, threadpool_limits

from waferscreen_model.parallel import in_parallel, one_blas_thread
from waferscreen_model.scoring.model import Model


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_loading_and_scoring_give_the_process_its_blas_threads_back(bundle, fab):
    with threadpool_limits(2, "blas"):
        with one_blas_thread:
            Model.load(bundle).score(fab.lot("NEW", wafers=1).wafers[0])
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_a_worker_gets_one_blas_thread_though_another_thread_set_the_limit_before():
    with threadpool_limits(2, "blas"):
        with one_blas_thread:
            pass
        assert list(in_parallel(one_blas_thread(lambda _: blas_threads()), range(4))) == [{1}] * 4
        assert blas_threads() == {2}
