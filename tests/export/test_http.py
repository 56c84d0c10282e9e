"""The example service, in its own process, through a real client."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import pdp
from tests.export.helpers import Classifier, orders, orders_preprocessor, samples

EXAMPLE = Path(__file__).parents[2] / "examples" / "serve_http.py"
CLIENT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ROW = {"price": 3.5, "city": "Oslo", "tags": ["a"]}


@pytest.fixture(scope="module")
def model():
    return Classifier(orders_preprocessor(), numbers=None).eval()


@pytest.fixture(scope="module")
def url(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "model.pt2"
    pdp.export(model, path)
    command = [sys.executable, EXAMPLE, path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            address = service.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            yield address
        finally:
            service.kill()


def post(url, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with CLIENT.open(url, data, timeout=60) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as response:
        with response:
            return response.status, json.load(response)


def test_concurrent_requests_get_their_own_answers(model, url):
    bodies = [*samples(orders())[:-1], [ROW, ROW | {"city": "new"}]] * 4
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda body: post(url, body), bodies))
    for body, (status, answer) in zip(bodies, answers, strict=True):
        assert status == 200
        assert_close(torch.tensor(answer["output"]), model(body))


@pytest.mark.parametrize(
    "body",
    [ROW | {"price": "cheap"}, [ROW, ROW | {"price": -1}], {"prize": 1}, ROW | {"city": {"a": 1}}],
)
def test_a_bad_row_gets_the_message_of_the_error(model, url, body):
    with pytest.raises(pdp.PdpError) as eager:
        model(body)
    assert post(url, body) == (400, {"error": str(eager.value)})
    assert post(url, ROW)[0] == 200


def test_a_body_is_never_taken_for_a_path(url, tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps(ROW))
    for body in (str(path), [str(path)]):
        assert post(url, body)[0] == 400


def test_other_mistakes(url):
    assert "not JSON" in post(url, b"{")[1]["error"]
    assert post(url + "ion", ROW)[0] == 404
