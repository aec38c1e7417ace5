"""The comparison with DuckDB, at a size where only its answers mean anything."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "compare-sql"


def test_esker_and_duckdb_agree_on_ten_varied_queries() -> None:
    command = [sys.executable, SCRIPT, "--binary", os.environ["ESKER_BINARY"], "--records", "2000", "--runs", "1"]
    _header, *queries, _total = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    assert len(queries) == 10
