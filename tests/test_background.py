import os
import pickle
import threading
import time
from contextlib import closing

import pytest

from pdp import background
from pdp.background import map_ahead
from pdp.errors import PdpError


def running():
    return [thread for thread in threading.enumerate() if thread.name == "pdp-background"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = running()
    yield
    assert set(running()) <= set(before)


def test_results_keep_the_order_of_the_items():
    def slower_first(item):
        time.sleep((20 - item) / 10_000)
        return item * item

    assert list(map_ahead(slower_first, range(20), threads=4)) == [i * i for i in range(20)]


def test_work_stays_within_its_bound_and_closing_closes_the_items():
    events = []

    def items():
        try:
            for item in range(100):
                events.append(item)
                yield item
        finally:
            events.append("closed")

    with closing(map_ahead(str, items(), threads=2, ahead=5)) as results:
        assert next(results) == "0"
        while len(events) < 6:
            time.sleep(0.001)
        time.sleep(0.02)
    assert events == [0, 1, 2, 3, 4, 5, "closed"]


@pytest.mark.parametrize("where", ["work", "items"])
def test_an_error_comes_in_its_turn(where):
    items = (6 // i for i in (1, 2, 0)) if where == "items" else (6, 3, 0, 1)
    results = map_ahead(lambda item: 6 // item, items, threads=3)
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_closing_interrupts_a_pause_in_nested_work():
    inner = map_ahead(background.pause, [0, 600, 600], threads=2)
    outer = map_ahead(repr, inner, threads=1, ahead=2)
    assert next(outer) == "None"
    started = time.monotonic()
    outer.close()
    assert time.monotonic() - started < 30


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_afresh():
    lock, begun = background.Lock(), map_ahead(str, range(100), threads=2)
    next(begun)
    with lock, closing(begun):
        with pickle.loads(pickle.dumps(lock)):
            pass
        if not (child := os.fork()):
            status = 1
            try:
                with lock, pytest.raises(PdpError, match="before the process forked"):
                    next(begun)
                status = int(list(map_ahead(str, range(2), threads=2)) != ["0", "1"])
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert next(begun) == "1"
