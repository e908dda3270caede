"""Real SQL engines, which ``load`` an Arrow table and ``select`` from it."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pyarrow as pa

#: The column that keeps the order of the rows.
ROW = "row_number"


def as_arrow(X):
    """Convert rows. Missing floats become NULL and NaN in turn."""
    if not hasattr(X, "columns"):
        X = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X).add_prefix("x")
    table = (
        pa.Table.from_pandas(X, preserve_index=False)
        if hasattr(X, "iloc")
        else X.to_arrow()
    )
    columns = {ROW: pa.array(range(len(table)))}
    for name, values in zip(table.column_names, table.columns, strict=True):
        kind = values.type
        if pa.types.is_dictionary(kind):
            kind = kind.value_type
            values = pa.array(values.to_pylist(), kind)
        if pa.types.is_floating(kind):
            gaps = [None, float("nan")] * len(values)
            pairs = zip(values.to_pylist(), gaps, strict=False)
            values = pa.array([gap if one is None else one for one, gap in pairs], kind)
        if not pa.types.is_duration(kind):
            columns[name] = values
    return pa.table(columns)


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Engine:
    """Holds the table ``t``."""

    def __init__(self, connection):
        self.connection = connection

    def run(self, statement):
        return self.connection.execute(statement)

    def rows(self, query):
        return self.run(query).fetchall()

    def select(self, *expressions, table="t"):
        """Return one list for each expression."""
        query = f"SELECT {', '.join(expressions)} FROM {table} ORDER BY {ROW}"
        return list(map(list, zip(*self.rows(query), strict=True)))


class SQLite(Engine):
    dialect = "sqlite"

    def load(self, table):
        self.run("DROP TABLE IF EXISTS t")
        self.run(f"CREATE TABLE t ({', '.join(map(_quoted, table.column_names))})")
        rows = [
            [self._stored(value, at) for value in row.values()]
            for at, row in enumerate(table.to_pylist())
        ]
        marks = ", ".join("?" * table.num_columns)
        self.connection.executemany(f"INSERT INTO t VALUES ({marks})", rows)

    @staticmethod
    def _stored(value, row):
        """Dates are text, in both usual spellings."""
        if not hasattr(value, "isoformat"):
            return value
        return value.isoformat().replace("T", "T "[row % 2])


class DuckDB(Engine):
    dialect = "duckdb"

    def load(self, table):
        self.connection.register("given", table)
        self.run("CREATE OR REPLACE TABLE t AS SELECT * FROM given")


class PostgreSQL(Engine):
    dialect = "postgres"

    def load(self, table):
        columns = (
            f"{_quoted(one.name)} {self._type(one.type)}" for one in table.schema
        )
        self.run("DROP TABLE IF EXISTS t")
        self.run(f"CREATE TEMPORARY TABLE t ({', '.join(columns)})")
        with self.connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in table.to_pylist():
                copy.write_row(list(row.values()))

    @staticmethod
    def _type(kind):
        if pa.types.is_timestamp(kind):
            return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
        if pa.types.is_integer(kind):
            return "BIGINT"
        names = {"float": "REAL", "double": "FLOAT8", "bool": "BOOLEAN"}
        return (names | {"date32[day]": "DATE"}).get(str(kind), "TEXT")


def postgres_programs():
    """Return the folder with PostgreSQL's server, or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


@contextmanager
def _postgres():
    """Run a server that listens only on a socket in a private folder."""
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [postgres_programs() / program, "-D", "data", *arguments]
            subprocess.run(
                command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL
            )

        call("initdb", "-U", "tests", "-A", "trust", "-N", "-E", "UTF8", "--no-locale")
        options = f"-c listen_addresses= -k {folder} -p 5432 -F -c TimeZone=Asia/Tokyo"
        call("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        try:
            with psycopg.connect(
                host=folder, port=5432, user="tests", dbname="postgres", autocommit=True
            ) as connection:
                yield connection
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def started(*dialects):
    """Give an engine for each dialect. None is in UTC, which would hide faults."""
    with ExitStack() as stack:
        engines = []
        if "sqlite" in dialects:
            connection = stack.enter_context(closing(sqlite3.connect(":memory:")))
            engines.append(SQLite(connection))
        if "duckdb" in dialects:
            settings = {"threads": 1, "autoinstall_known_extensions": False}
            engines.append(DuckDB(stack.enter_context(duckdb.connect(config=settings))))
            engines[-1].run("SET TimeZone = 'America/Lima'")
        if "postgres" in dialects:
            engines.append(PostgreSQL(stack.enter_context(_postgres())))
        yield engines
