"""Serves an exported model over HTTP on this machine.

    python examples/serve_http.py model.pt2 --port 8000
    curl -d '{"price": 3.5, "city": "Oslo"}' http://127.0.0.1:8000/predict

The body is JSON: one row, a list of rows, or a dict of columns. There is no authentication or
TLS here, so put a real server in front of it before it listens on anything but loopback.
"""

import argparse
import contextlib
import json
import traceback
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from torch.utils._pytree import tree_map

import pdp

MOST_BYTES = 16 << 20


def plain(output):
    """A model's output as JSON values."""
    if isinstance(output, pdp.Batch):
        return {feature.name: output[feature.name].tolist() for feature in output.schema}
    return tree_map(lambda leaf: leaf.tolist() if torch.is_tensor(leaf) else leaf, output)


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_POST(self):
        try:
            status, answer = self.answer()
        except pdp.PdpError as error:
            status, answer = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except Exception:
            traceback.print_exc()
            status, answer = HTTPStatus.INTERNAL_SERVER_ERROR, {"error": "The model failed."}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def answer(self):
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MOST_BYTES:
            raise pdp.PdpError(f"Send a body of at most {MOST_BYTES} bytes, with its length.")
        body = self.rfile.read(int(length))
        if self.path != "/predict":
            return HTTPStatus.NOT_FOUND, {"error": "Post to /predict."}
        try:
            rows = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise pdp.PdpError(f"The body is not JSON: {error}.") from error
        # A model takes a string, or a list of strings, for the paths of files to read.
        if not all(isinstance(row, dict) for row in (rows if isinstance(rows, list) else [rows])):
            raise pdp.PdpError("Send one row, a list of rows, or a dict of columns.")
        with torch.no_grad():
            return HTTPStatus.OK, {"output": plain(self.server.model(rows))}


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, path, port):
        self.model = pdp.load(path)
        super().__init__(("127.0.0.1", port), Handler)


def main():
    parser = argparse.ArgumentParser(description="Serves a pdp model on 127.0.0.1.")
    parser.add_argument("model", help="a file from pdp.export or from save")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    options = parser.parse_args()
    with Server(options.model, options.port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"http://127.0.0.1:{server.server_port}/predict", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
