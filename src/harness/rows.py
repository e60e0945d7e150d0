"""Prints rows of an SQLite database, and its schema, as JSON. It changes nothing.

Reads {"path", "rows", "project", "since"}, where "rows" has a query for each table's name.
Prints nothing if no query that uses :since has a row.
"""

import json
import os
import sqlite3
import sys
from urllib.parse import quote

SQLITE_FUNCTION = 31
READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, SQLITE_FUNCTION)


def main() -> None:
    request = json.load(sys.stdin)
    path = request["path"]
    # A reader would otherwise leave a log and its index beside a database that has none.
    mode = "mode=ro" if os.path.exists(path + "-wal") else "immutable=1"
    database = sqlite3.connect(f"file:{quote(path)}?{mode}", uri=True, isolation_level=None)
    database.row_factory = sqlite3.Row
    database.execute("BEGIN")
    database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)

    own = "SELECT name, sql FROM sqlite_master WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*' ORDER BY rowid"
    schema = {row["name"]: row["sql"] for row in database.execute(own)}
    queries = {table: query for table, query in request["rows"].items() if table in schema}
    rows = {table: [dict(row) for row in database.execute(query, request)] for table, query in queries.items()}
    if any(rows[table] for table, query in queries.items() if ":since" in query):
        json.dump({"schema": list(schema.values()), "rows": rows}, sys.stdout)


try:
    main()
except (sqlite3.Error, TypeError) as error:
    sys.exit(str(error))
