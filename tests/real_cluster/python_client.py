"""Runs statements with Apache's Python client, and prints rows as the CLI does, or the error."""

import os
import sys

import pandas
from iotdb.Session import Session
from iotdb.utils.exception import StatementExecutionException

host, port, zone, dialect, *statements = sys.argv[1:]
# Redirection would take the client from the shim's port to a DataNode's own.
session = Session(
    host,
    port,
    "root",
    os.environ["IOTDB_PASSWORD"],
    zone_id=zone,
    enable_redirection=False,
)
session.sql_dialect = dialect
session.open(False)
for sql in statements:
    try:
        if sql.startswith(("SHOW", "EXPLAIN")):
            with session.execute_query_statement(sql) as result:
                for row in result.todf().itertuples(index=False):
                    cells = ("null" if pandas.isna(cell) else str(cell) for cell in row)
                    print(f"|{'|'.join(cells)}|")
        else:
            session.execute_non_query_statement(sql)
    except StatementExecutionException as refusal:
        print(f"Exception: {refusal}")
session.close()
