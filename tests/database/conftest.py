"""A small database, and a PostgreSQL server that the tests start on a private socket."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy

import graphsage as gs
from graphsage.datasets.synthetic_orders import generate_orders, write_sqlite

PASSWORD = "s3cret/Pa55"


@pytest.fixture(scope="session")
def order_tables():
    """Shared by all tests, which must not modify it."""
    return generate_orders(60, orders_per_day=0.02)


@pytest.fixture(scope="session")
def churn_options():
    return {"node_type": "customers", "label_event": "orders", "label_aggregate": "none", "horizon": "90d"}


@pytest.fixture
def shop_database(order_tables, tmp_path):
    write_sqlite(order_tables, tmp_path / "shop.sqlite")
    return tmp_path / "shop.sqlite"


@pytest.fixture(scope="session")
def churn_model(order_tables, churn_options, tmp_path_factory):
    path = tmp_path_factory.mktemp("churn") / "shop.sqlite"
    write_sqlite(order_tables, path)
    return gs.fit(gs.Graph.from_database(path), **churn_options, epochs=1, layers=2, hidden=8, quiet=True)


@pytest.fixture(scope="session")
def postgres_url():
    """The URL of an empty database, which needs a password."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if programs[-1] is None:
        pytest.skip("PostgreSQL is not installed")
    binaries = Path(programs[-1]).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    # The path of a socket is limited to about 100 bytes, which pytest's directories may exceed.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory = Path(name)
        (directory / "password").write_text(PASSWORD)
        if user is not None:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [binaries / program, "--pgdata", directory / "data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--no-sync", "-E", "UTF8", "-U", "tester", "-A", "password", "--pwfile", "password")
        settings = f"-c listen_addresses='' -c unix_socket_directories={directory} -c fsync=off"
        run_program("pg_ctl", "start", "--wait", "--log", "server.log", "-o", settings)
        try:
            yield sqlalchemy.URL.create("postgresql", "tester", PASSWORD, database="postgres", query={"host": name})
        finally:
            run_program("pg_ctl", "stop", "--mode", "immediate")


@pytest.fixture
def postgres_engine(postgres_url):
    """An engine for the server's database, which is emptied first."""
    engine = sqlalchemy.create_engine(postgres_url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return engine


@pytest.fixture
def create_sqlite(tmp_path):
    """A function that runs a SQL script in a new file, and returns its path."""

    def create_file(script):
        path = tmp_path / "test.sqlite"
        engine = sqlalchemy.create_engine(f"sqlite:///{path}", poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            connection.connection.executescript(script)
        return path

    return create_file


@pytest.fixture
def write_directory(tmp_path_factory):
    """A function that writes a dict of data frames, or of dicts of columns, as a new directory of Parquet files."""

    def write_tables(tables):
        directory = tmp_path_factory.mktemp("tables")
        for name, table in tables.items():
            pd.DataFrame(table).to_parquet(directory / f"{name}.parquet")
        return directory

    return write_tables
