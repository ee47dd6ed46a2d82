"""The requests that `lockstep serve` takes and refuses. test_export.py has it serve all models."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from processes import Host, wait_for
from servers import ROUTES, Server, json_input
from small_jobs import predict
from value_routes import write_csv

ROWS = 3000
INPUTS = """
  label { name: "y" } dense { name: "price" transform: LOG1P } dense { name: "pair" width: 2 }
  sparse { name: ["user", "item"] } sparse { name: "city" rows: 50 }
  sparse { name: ["history", "tags"] multi_valued: true }
  bucket { name: "price" boundaries: [0.1, 5] }
  cross { name: ["city", "item"] }
"""
ONE = {"price": [2.5], "pair": [[1, 2]], "user": [7], "item": [3], "city": ["Zürich"]}
ONE |= {"history": [["a", "b"]], "tags": [[]]}


def random_columns(rows, seed):
    random = np.random.default_rng(seed)

    def lists():
        return [random.choice(list("abcde"), random.integers(7)).tolist() for _ in range(rows)]

    return {
        "price": random.choice([0.1, 2.5, 5, 80, np.nan], rows).astype(np.float32),
        "pair": random.normal(size=(rows, 2)).round(2),
        "user": random.integers(2**62, 2**62 + 40, size=rows),
        "item": random.integers(-5, 40, size=rows).astype(np.int32),
        "city": random.choice(["Zürich", "Oslo", " Oslo ", "", "北京"], rows).tolist(),
        "history": lists(),
        "tags": lists(),
    }


def write_rows(path, columns):
    def text(value):
        return "|".join(map(str, value)) if isinstance(value, list | np.ndarray) else str(value)

    rows = max(map(len, columns.values()))
    cells = {
        name: [text(it).replace("nan", "") for it in values] for name, values in columns.items()
    }
    return write_csv(path, {name: it * (rows // len(it)) for name, it in cells.items()})


@pytest.fixture(scope="module")
def model(lockstep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    columns = random_columns(ROWS, 0)
    write_rows(folder / "rows.csv", {"y": columns["item"] % 2, **columns})
    (folder / "job.pbtxt").write_text(f"""
        data {{ train: "rows.csv" batch_size: 100 {INPUTS} }}
        model {{ deepfm {{ hidden: 16 }} }} optimizer {{ adam {{ learning_rate: 0.03 }} }}""")
    lockstep.train(folder / "job.pbtxt", folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def server(lockstep, model, device, tmp_path_factory):
    with contextlib.closing(Host(lockstep, tmp_path_factory.mktemp("host"))) as host:
        yield Server(host, model, device=device)


def expect_scores(lockstep, model, scores, columns, folder):
    expected = predict(lockstep, model, write_rows(folder / "rows.csv", columns))
    np.testing.assert_allclose(scores[:, 0], expected, rtol=0, atol=1e-5)


def inputs_with(**changes):
    """One row, with some inputs' members changed. None leaves an input out."""
    inputs = {name: json_input(name, values) for name, values in ONE.items()}
    kept = [name for name in inputs if changes.get(name, {}) is not None]
    return [inputs[name] | changes.get(name, {}) for name in kept]


@pytest.mark.parametrize("rows", [1, 9, 500, 5000])
def test_typed_values_get_the_scores_of_their_file(lockstep, model, server, tmp_path, rows):
    columns = random_columns(rows, rows)
    answers = [server.score(columns, route)[1] for route in ROUTES]
    answers.append(server.score(columns, "http", binary_data=False)[1])
    expect_scores(lockstep, model, answers[0], columns, tmp_path)
    for other in answers[1:]:
        np.testing.assert_array_equal(other, answers[0])


@pytest.mark.parametrize("seed", range(6))
def test_an_input_with_one_row_is_shared(lockstep, model, server, tmp_path, seed):
    columns = random_columns(40, seed)
    for name in np.random.default_rng(seed).choice(list(columns), 4, replace=False):
        columns[name] = columns[name][:1]
    expect_scores(lockstep, model, server.score(columns, ROUTES[seed % 3])[1], columns, tmp_path)


def test_long_lists_are_never_cut(lockstep, model, server, tmp_path):
    columns = random_columns(20, 1) | {"history": [list("abcdeaab" * 500)]}
    expect_scores(lockstep, model, server.score(columns)[1], columns, tmp_path)


def test_a_missing_row_among_lists_is_an_empty_one(server):
    among_lists = server.score(ONE | {"pair": [None, [1, 2]], "history": [["a"], None]})[1]
    as_text = server.score(ONE | {"pair": ["", "1|2"], "history": ["a", ""]})[1]
    np.testing.assert_array_equal(among_lists, as_text)


def test_long_lists_leave_little_memory_behind(host, lockstep, model):
    server = Server(host, model)
    for rows in (8, 30, 120, 500, 2000):
        server.score(
            ONE | {"item": list(range(rows)), "history": [["a"] * min(60_000, 1_900_000 // rows)]}
        )
    if lockstep.is_sanitized:
        pytest.skip("AddressSanitizer holds freed memory back")
    pages = int(Path(f"/proc/{server.started.pid}/statm").read_text().split()[1])
    assert pages * os.sysconf("SC_PAGE_SIZE") < 400 << 20


def test_a_slot_refuses_an_id_that_a_float_has_rounded(host, lockstep):
    (host.folder / "rows").write_text("1 1 1 16777217\n1 0 1 16777216\n")
    host.job.write_text("""
        data { train: "rows" multislot { slot { name: ["y", "id"] } }
               label { name: "y" } sparse { name: "id" } }
        model { linear {} }""")
    lockstep.train(host.job, host.output)
    server = Server(host, host.output)
    assert server.infer([json_input("id", [16777217], "INT64")])[0] == 200
    status, text = server.infer([json_input("id", [16777217], "FP32")])
    assert (status, "rounded" in text) == (400, True)


def test_grpc_s_typed_contents_and_its_other_calls(server):
    triton = pytest.importorskip("tritonclient.grpc")
    request = triton.service_pb2.ModelInferRequest(model_name="model", id="seven")
    for name, (value,) in ONE.items():
        items = [str(it).encode() for it in (value if isinstance(value, list) else [value])]
        contents = {"int64_contents": [7]} if name == "user" else {"bytes_contents": items}
        datatype = "INT64" if name == "user" else "BYTES"
        request.inputs.add(name=name, datatype=datatype, shape=[1, len(items)], contents=contents)
    with pytest.importorskip("grpc").insecure_channel(server.grpc_address) as channel:
        answer = triton.service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert answer.id == "seven"
    assert list(answer.outputs[0].contents.fp32_contents) == server.score(ONE)[1][0].tolist()


@pytest.mark.parametrize("route", ["http", "grpc"])
def test_health_and_metadata(server, route):
    triton = pytest.importorskip(f"tritonclient.{route}")
    options = {"as_json": True} if route == "grpc" else {}
    with triton.InferenceServerClient(server.grpc_address if options else server.address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("model") and client.is_model_ready("model", "1")
        assert not client.is_model_ready("other") and not client.is_model_ready("model", "2")
        assert client.get_server_metadata(**options)["name"] == "lockstep"
        metadata = client.get_model_metadata("model", **options)
        assert {it["name"] for it in metadata["inputs"]} == set(ONE)
        assert list(map(int, metadata["outputs"][0]["shape"])) == [-1, 1]
        price = triton.InferInput("price", [1], "FP32").set_data_from_numpy(np.ones(1, np.float32))
        with pytest.raises(triton.InferenceServerException, match=r'input "\w+" is missing'):
            client.infer("model", [price])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"city": None}, 'input "city" is missing'),
        ({"city": {"name": "user"}}, 'input "user" is given twice'),
        ({"price": {"data": ["cheap"]}}, 'row 1: column "price": "cheap"'),
        ({"pair": {"data": [[1, 2, 3]]}}, 'column "pair"'),
        ({"user": {"shape": [1, 2], "data": [1, 2]}}, 'input "user" must have one value'),
        ({"user": {"datatype": "FP32", "data": [2**40 + 1]}}, 'column "user"'),
        ({"tags": {"shape": [2], "data": [["a"], "b|c"]}}, 'input "tags" has both lists and'),
        ({"user": {"shape": [2]}}, 'input "user" has fewer values'),
        ({"user": {"data": [1, 2]}}, 'input "user" has more values'),
        ({"user": {"shape": [-1]}}, 'input "user" has -1 rows'),
        ({"user": {"shape": [2**40]}}, "a request takes 1 to 16384"),
        ({"user": {"shape": [1, 2**40, 2**40]}}, 'input "user" must have 0 to'),
        ({"user": {"shape": "1"}}, 'input "user" is not the JSON'),
        ({"user": {"datatype": "FP16"}}, 'input "user" has the datatype "FP16"'),
        ({"user": {"data": [{"a": 1}]}}, 'input "user" is not the JSON'),
        ({"user": {"data": [[[[1]]]]}}, 'input "user" has more nested lists'),
        ({"user": {"parameters": {"binary_data_size": 9}}}, 'input "user" has a binary_data_size'),
        (
            {"user": {"shape": [2], "data": [1, 2]}, "item": {"shape": [3], "data": [1, 2, 3]}},
            'input "user" has 2 rows, but "item" has 3',
        ),
    ],
)
def test_a_malformed_request_is_told_which_input_is_wrong(server, changes, words):
    status, text = server.infer(inputs_with(**changes))
    assert status == 400
    assert words in json.loads(text)["error"]


def test_other_faults_leave_the_connection_usable(server):
    good, path = json.dumps({"inputs": inputs_with()}), "/v2/models/model/infer"
    asked = [
        ("POST", path, "", 400),
        ("POST", path, good[:-20], 400),
        ("POST", path, b"\xff" * 100, 400),
        ("POST", path, json.dumps({"inputs": inputs_with(), "outputs": [{"name": "y"}]}), 400),
        ("POST", path, " " * (17 << 20), 413),
        ("POST", "/v2/models/other/infer", good, 404),
        ("POST", "/v2/models/model/versions/2/infer", good, 404),
        ("POST", "/predict", good, 404),
        ("PUT", "/v2/models/model/versions/1/pin", None, 400),
        ("POST", "/v2/models/model/versions/1/infer", good, 200),
    ]
    with server.connect() as connection:
        for method, place, body, status in asked:
            connection.request(method, place, body)
            response = connection.getresponse()
            assert (response.status, "error" in json.loads(response.read())) == (
                status,
                status > 200,
            )


def raw_connection(server):
    address, port = server.address.split(":")
    # Shorter than the server waits for an idle connection.
    return socket.create_connection((address, int(port)), timeout=8)


def next_response(connection, method="GET"):
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    return response.status, response.read()


def test_a_refused_request_s_body_is_not_taken_for_a_request(server):
    body = b"GET /v2 HTTP/1.1\r\n\r\n"
    with raw_connection(server) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body))
        time.sleep(0.2)
        connection.sendall(body)
        assert next_response(connection)[0] == 404
        connection.sendall(b"GET /v2/health/live HTTP/1.1\r\n\r\n")
        assert json.loads(next_response(connection)[1]) == {"live": True}
    assert server.ask("POST", "/predict", " " * (15 << 20))[0] == 404


@pytest.mark.parametrize(
    ("start", "status"),
    [
        ("GET /v2 HTTP/1.1", 200),
        ("HEAD /v2/health/live HTTP/1.1", 200),
        ("POST /v2/models/model/infer HTTP/1.1\r\nContent-Type: multipart/form-data", 400),
        ("POST /v2/models/model/infer HTTP/1.1\r\nRange: all", 416),
    ],
)
def test_a_body_that_is_not_read_ends_its_connection(server, start, status):
    with raw_connection(server) as connection:
        connection.sendall(f"{start}\r\nContent-Length: 9\r\n\r\n".encode())
        assert next_response(connection, start.split()[0])[0] == status
        assert connection.recv(1) == b""


def test_a_surplus_connection_is_refused_and_closed(host, model):
    server = Server(host, model)
    with contextlib.ExitStack() as stack:
        *_, surplus = (stack.enter_context(raw_connection(server)) for _ in range(257))
        surplus.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        status, text = next_response(surplus)
        assert (status, "256 connections" in json.loads(text)["error"]) == (429, True)
        assert surplus.recv(1) == b""


def test_health_calls_answer_with_json(server):
    for path, answer in [
        ("health/live", {"live": True}),
        ("health/ready", {"ready": True}),
        ("models/model/ready", {"name": "model", "ready": True}),
    ]:
        assert json.loads(server.ask("GET", f"/v2/{path}")[1]) == answer


def test_answers_are_whole_and_not_compressed(server):
    asked = "POST", "/v2/models/model/infer", {"inputs": inputs_with()}
    for headers in [{"Accept-Encoding": "gzip, br"}, {"Range": "bytes=0-9"}]:
        assert server.ask(*asked, headers) == server.ask(*asked)


def test_requests_that_share_a_batch_get_their_own_scores(host, model, device):
    server = Server(host, model, device=device)
    requests = [random_columns(1 + 37 * seed % 300, seed) for seed in range(16)]
    expected = [server.score(columns)[1] for columns in requests]

    def is_batched():
        with concurrent.futures.ThreadPoolExecutor(16) as pool:
            large = pool.submit(server.score, ONE | {"item": list(range(16_000))})
            for got, own in zip(pool.map(server.score, requests), expected, strict=True):
                np.testing.assert_allclose(got[1], own, rtol=0, atol=1e-6)
            large.result()
        metrics = server.metrics()
        return metrics["batches_total"] < metrics['requests_total{outcome="scored"}']

    wait_for(is_batched)


def test_unknown_keys_are_counted_for_each_column(host, model):
    server = Server(host, model)
    server.score(ONE | {"item": [3, 4, 1000, 2000], "history": [["a", "new"]]})
    metrics = server.metrics()
    for column, unknown, sampled in [("item", 2, 4), ("user", 4, 4), ("history", 4, 8)]:
        assert metrics[f'unknown_keys_total{{column="{column}"}}'] == unknown
        assert metrics[f'sampled_keys_total{{column="{column}"}}'] == sampled
    assert metrics["request_seconds_count"] == 1


def test_overload_is_refused_and_the_rest_is_answered(host, model):
    server = Server(host, model, "--max-requests", 1)
    large = inputs_with(item={"shape": [16_000], "data": list(range(16_000))})
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        wait_for(lambda: {it[0] for it in pool.map(server.infer, [large] * 4)} == {200, 429})


def test_a_slow_client_holds_no_place_and_sigterm_finishes_its_request(host, model):
    server = Server(host, model, "--max-requests", 1)
    body = json.dumps({"inputs": inputs_with()}).encode()
    with server.connect() as slow:
        slow.putrequest("POST", "/v2/models/model/infer")
        slow.putheader("Content-Length", len(body))
        slow.putheader("Expect", "100-continue")
        slow.endheaders(body[:10])
        # It can come in pieces.
        go_on = b"HTTP/1.1 100 Continue\r\n\r\n"
        with slow.sock.makefile("rb") as answer:
            assert answer.read(len(go_on)) == go_on
        assert server.infer(inputs_with())[0] == 200
        os.kill(server.started.pid, signal.SIGTERM)

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex((slow.host, slow.port)) != 0

        wait_for(is_closed)
        slow.send(body[10:])
        assert slow.getresponse().status == 200
    server.started.wait()


def test_beyond_loopback_it_needs_tls_and_a_token(host, lockstep, model):
    for option in ("--listen", "--grpc"):
        assert "--token-file" in lockstep("serve", model, option, "0.0.0.0:0", status=2).stderr
    certificate, key, token = (host.folder / name for name in ("certificate", "key", "token"))
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=server"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True, timeout=60)
    token.write_text("\ufeffopen-sesame\r\n")
    guards = ["--tls-certificate", certificate, "--tls-key", key, "--token-file", token]
    server = Server(host, model, *guards)

    def curl(path, *options):
        command = ["curl", "-sS", "--noproxy", "*", "--cacert", certificate, "-w", " %{http_code}"]
        return subprocess.check_output(
            [*command, *options, f"https://{server.address}{path}"], text=True, timeout=60
        )

    infer = ["/v2/models/model/infer", "-d", json.dumps({"inputs": inputs_with()})]
    assert curl("/v2/health/ready").endswith(" 200")
    assert curl("/metrics").endswith(" 401")
    assert curl(*infer, "-H", "Authorization: Bearer open").endswith(" 401")
    assert '"scores"' in curl(*infer, "-H", "Authorization: Bearer open-sesame")
    triton = pytest.importorskip("tritonclient.grpc")
    with triton.InferenceServerClient(
        server.grpc_address, ssl=True, root_certificates=certificate
    ) as client:
        with pytest.raises(triton.InferenceServerException, match="UNAUTHENTICATED"):
            client.get_model_metadata("model")
        assert client.is_model_ready("model", headers={"authorization": "Bearer open-sesame"})
    grpc = pytest.importorskip("grpc")
    assert server.is_serving(grpc.ssl_channel_credentials(certificate.read_bytes()))
    assert "open-sesame" not in server.log()


def test_a_port_that_is_in_use_is_refused(lockstep, model, server):
    places = ["--listen", "127.0.0.1:0", "--grpc", server.grpc_address]
    for options in (["--listen", server.address], places):
        assert "the port is in use" in lockstep("serve", model, *options, status=2).stderr
