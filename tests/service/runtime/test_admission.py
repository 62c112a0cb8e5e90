import threading

import pytest

from tests.service.floor import LOTS, as_file
from waferscreen.errors import BusyError
from waferscreen.runtime.admission import Admission
from waferscreen.runtime.settings import MEGABYTE, Settings
from waferscreen_model.errors import LimitError


def test_lots_share_the_memory_budget_and_one_past_it_is_refused_outright():
    admission = Admission(Settings(work_memory_mb=10, max_wait_seconds=0.05))
    with admission.work(6 * MEGABYTE), admission.work(4 * MEGABYTE), pytest.raises(BusyError), admission.work(1):
        pass
    with admission.work(10 * MEGABYTE), pytest.raises(LimitError, match="11 MB"), admission.work(11 * MEGABYTE):
        pass


def test_a_lot_waits_for_its_turn():
    admission, admitted = Admission(Settings(max_lots_in_work=1)), threading.Event()

    def second_lot():
        with admission.work(0):
            admitted.set()

    with admission.work(0):
        threading.Thread(target=second_lot).start()
        assert not admitted.wait(0.1)
    assert admitted.wait(10)


def test_a_full_service_says_when_to_retry_and_still_answers_queries(make_floor, wafers):
    with make_floor(max_lots_in_work=1, max_lots_waiting=0, max_wait_seconds=0.05) as floor:
        for occupied in (floor.service.admission.place(), floor.service.admission.work(0)):
            with occupied:
                assert floor.call("POST", LOTS, 429, content=as_file(wafers[:1])).headers["Retry-After"] == "5"
                assert floor.get("/v1/dies")["items"] == []
        floor.submit(wafers[0])
