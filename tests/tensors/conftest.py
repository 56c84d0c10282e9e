from contextlib import nullcontext

import pytest
import torch

from pdp.tensors.operators import portable_only


@pytest.fixture(params=["native", "portable", "cuda"])
def device(request):
    """Runs a test on the native operators, on the path of other devices, and on a GPU."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with portable_only() if request.param == "portable" else nullcontext():
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def torchrec():
    return pytest.importorskip("torchrec")
