"""The comparison with DuckDB, at a size where only its answers mean anything."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "compare-sql"


def test_esker_and_duckdb_agree_on_ten_varied_queries_and_appends_go_on_beside_a_heavy_one() -> None:
    flags = ["--binary", os.environ["ESKER_BINARY"], "--records", "2000", "--runs", "1", "--seconds", "0.2"]
    output = subprocess.run([sys.executable, SCRIPT, *flags], check=True, stdout=subprocess.PIPE, text=True).stdout
    (_, *queries, _total, _heavy), (_, *appends) = (table.splitlines() for table in output.split("\n\n"))
    assert len(queries) == 10
    assert [line[:12].strip() for line in appends] == ["quiet", "with heavy"]
