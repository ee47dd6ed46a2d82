"""One user with many candidates: what follows from the user alone is computed once."""

import concurrent.futures
import json

import numpy as np
import pytest
from sequence_jobs import MAX_LENGTH, make_rows, write_job, write_rows
from servers import Server
from small_jobs import predict

USER = ["user", "items", "kinds", "times", "x"]
CANDIDATES = 40


@pytest.mark.parametrize("growing", [False, True])
@pytest.mark.parametrize(
    ("model", "has_user_part"),
    [("encoders", True), ("sequence_layers", True), ("labelled_towers", True), ("din", False)],
)
def test_candidates_get_the_scores_of_predict(
    lockstep, device, host, tmp_path, model, has_user_part, growing
):
    (folder := tmp_path / "job").mkdir()
    job, _ = write_job(folder, model, growing=growing)
    lockstep.train(job, output := folder / "out")
    users, items = make_rows(12, 8, MAX_LENGTH), make_rows(CANDIDATES, 9, MAX_LENGTH)
    requests = [[it | {name: user[name] for name in USER} for it in items] for user in users]
    # These have nothing in common, or too few rows.
    requests += [items, requests[0][:3]]
    expected = predict(lockstep, output, write_rows(folder / "new.csv", sum(requests, [])))
    server = Server(host, output, device=device)
    names = [it["name"] for it in json.loads(server.ask("GET", "/v2/models/model")[1])["inputs"]]

    def score(rows):
        columns = {name: [row[name] for row in rows] for name in names}
        if rows is not items:
            columns |= {name: columns[name][:1] for name in names if name in USER}
        return server.score(columns)[1]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        scores = np.concatenate(list(threads.map(score, requests)))
    np.testing.assert_allclose(scores.ravel(), expected.ravel(), atol=1e-5)
    assert server.metrics()["shared_rows_total"] == has_user_part * len(users) * CANDIDATES
