import gc
import threading
import weakref

import torch

from pdp.ops.recycling import Recycler, lasting_output

SHAPE = (1 << 16, 4)


def test_memory_is_reused_only_after_its_last_view_is_gone():
    with Recycler().active():
        first = lasting_output(SHAPE, torch.int64).fill_(7)
        address, view = first.data_ptr(), first[5:, 1].numpy()
        del first
        second = lasting_output(SHAPE, torch.int64).fill_(8)
        assert second.shape == SHAPE and second.data_ptr() != address and (view == 7).all()
        del view
        assert lasting_output(SHAPE, torch.float32).data_ptr() == address


def test_growing_results_replace_their_regions():
    recycler = Recycler()
    for megabytes in range(1, 9):
        assert len(recycler.take(megabytes << 20).fill_(1)) == megabytes << 20
    assert len(recycler._idle) == 1


def test_a_result_outlives_its_recycler_and_other_threads_are_not_served():
    recycler = Recycler()
    with recycler.active():
        other = threading.Thread(target=lasting_output, args=(SHAPE, torch.int64))
        other.start()
        other.join()
        assert not recycler._idle
        kept = lasting_output(SHAPE, torch.int64).fill_(3)
    gone = weakref.ref(recycler)
    del recycler
    gc.collect()
    assert gone() is None and kept.sum() == 3 * kept.numel()
