"""The key history benchmark, at a size where only its answers mean anything."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "key-history"


def test_scattered_keys_are_exact_on_s3_with_cold_caches():
    command = [sys.executable, SCRIPT, "--binary", os.environ["ESKER_BINARY"], "--records", "20000"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    assert [line.split()[:4] for line in lines] == [[f"rare-{n}", "10", "of", "20,000"] for n in range(3)]
