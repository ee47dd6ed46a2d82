"""A running `lockstep serve`, and the ways to ask it for scores."""

import contextlib
import http.client
import json
import re

import numpy as np
import pytest
from processes import wait_for

ROUTES = ["json", "http", "grpc"]


def json_input(name, values, datatype="BYTES"):
    return {"name": name, "shape": [len(values)], "datatype": datatype, "data": list(values)}


def array_of(values):
    """Lists become a matrix of text, padded with empty values."""
    if isinstance(values, np.ndarray) and values.dtype.kind != "U":
        return values
    if not any(isinstance(value, list) for value in values):
        return np.array(["" if value is None else str(value) for value in values], dtype=object)
    values = [[] if value is None else value for value in values]
    width = max(2, *map(len, values))
    return np.array([[*map(str, row), *[""] * (width - len(row))] for row in values], dtype=object)


class Server:
    def __init__(self, host, model, *arguments, device="cpu"):
        places = ["--listen", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--device", device]
        self.started = host.start("serve", model, *places, *arguments)
        wait_for(lambda: "listening on" in self.log() or self.started.process.poll() is not None)
        found = re.search(r"listening on \w+://(\S+), and for gRPC on (\S+)", self.log())
        assert found, self.log()
        self.address, self.grpc_address = found.groups()

    def log(self):
        return self.started.text()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(self.address, timeout=60))

    def ask(self, method, path, body=None, headers=None):
        """Gives the status, and the body as text."""
        with self.connect() as connection:
            text = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, text, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def infer(self, inputs):
        return self.ask("POST", "/v2/models/model/infer", {"inputs": inputs})

    def version(self):
        status, text = self.ask("GET", "/v2/models/model")
        return int(json.loads(text)["versions"][0]) if status == 200 else None

    def is_serving(self, credentials=None):
        """What gRPC's standard health service says."""
        grpc = pytest.importorskip("grpc")
        with (
            grpc.secure_channel(self.grpc_address, credentials)
            if credentials
            else grpc.insecure_channel(self.grpc_address)
        ) as channel:
            answer = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)
        return {b"\x08\x01": True, b"\x08\x02": False}[answer]

    def metrics(self):
        lines = self.ask("GET", "/metrics")[1].splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("lockstep_serve_"): float(value) for name, value in pairs}

    def score(self, columns, route="json", **options):
        """Gives the version, and a row of scores for each row."""
        version, outputs = self.outputs(columns, route, **options)
        assert list(outputs) == ["scores"]
        return version, outputs["scores"]

    def outputs(self, columns, route="json", **options):
        """Gives the version, and each output's matrix."""
        if route == "json":
            lists = {name: getattr(it, "tolist", it.copy)() for name, it in columns.items()}
            status, text = self.infer([json_input(*column) for column in lists.items()])
            assert status == 200, text
            types = {"FP32": np.float32, "BYTES": str}
            return int((answer := json.loads(text))["model_version"]), {
                it["name"]: np.array(it["data"], types[it["datatype"]]).reshape(it["shape"])
                for it in answer["outputs"]
            }
        triton = pytest.importorskip(f"tritonclient.{route}")
        datatype_of = pytest.importorskip("tritonclient.utils").np_to_triton_dtype
        inputs = []
        for name, values in columns.items():
            array = array_of(values)
            inputs.append(triton.InferInput(name, list(array.shape), datatype_of(array.dtype)))
            inputs[-1].set_data_from_numpy(array, **options)
        address = self.address if route == "http" else self.grpc_address
        with triton.InferenceServerClient(address) as client:
            result = client.infer("model", inputs)
        answer = result.get_response()
        version = answer["model_version"] if route == "http" else answer.model_version
        outputs = {"scores": result.as_numpy("scores")}
        if (items := result.as_numpy("items")) is not None:
            outputs["items"] = np.char.decode(items.astype(bytes))
        return int(version), outputs
