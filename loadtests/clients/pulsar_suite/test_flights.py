import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_script_for_the_flights_log_passes_on_a_small_one(tmp_path):
    lines = (json.dumps({"flight": n, "tailnum": f"N{n % 97}" if n % 50 else None}) for n in range(5000))
    (tmp_path / "log").write_text("\r\n".join(lines), "utf-8-sig")
    script = [sys.executable, Path(__file__).parents[2] / "pulsar-flights", "--binary", os.environ["ESKER_BINARY"]]
    assert b"5,000 messages came back intact" in subprocess.check_output([*script, tmp_path / "log"])
