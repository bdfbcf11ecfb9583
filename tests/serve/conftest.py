"""An in-process server with a state directory."""

from contextlib import contextmanager

import pytest
from builders import get_fitted_model
from fastapi.testclient import TestClient

from graphsage.api.graph import get_graph_source
from graphsage.live.loaded_graph import resolve_live_dataset
from graphsage.live.state import open_update_log, resume_session
from graphsage.serve.app import create_app


@pytest.fixture(scope="session")
def serve_state():
    """A context manager that yields a client of a server on `directory`, which is created from `graph` if given."""

    @contextmanager
    def serve(model, directory, graph=None, **app_options):
        fitted_model = get_fitted_model(model)
        dataset = None if graph is None else resolve_live_dataset(fitted_model, get_graph_source(graph))
        update_log = open_update_log(directory, dataset)
        app = create_app(resume_session(fitted_model, update_log), update_log, **app_options)
        with TestClient(app, "http://localhost") as client:
            yield client

    return serve
