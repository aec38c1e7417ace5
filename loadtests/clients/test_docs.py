"""Runs each page's shell examples in order, in an empty folder and against a fresh server, and follows every link."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from security_suite.rig import Authority, free_port

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A block with any of these builds something, measures for minutes, or needs a cloud or several machines. Of such a
# block, only the flags of `esker` are checked. The deployment, cluster and identity tests cover what they do.
NOT_RUN = re.compile(
    r"cargo |pytest |rustup |sudo |terraform |helm |spark-sql |loadtests/|esker bench|s3://|10\.0\.|example\.com|--pool"
)
# What a page takes for granted.
BEFORE = {
    "backlogs": "esker topic create orders",
    "cli": "esker produce orders orders.csv; echo {} | esker produce jobs",
    "event-store": "T=${T/orders/accounts}",
    "history": 'T=${T/orders/accounts}; esker produce orders orders.csv; yes \'{"id":"a-17"}\' | head -9 | esker produce accounts --key-field id; seq 3400 | esker produce orders',
    "quotas": "esker namespace create acme/shop",
    "pulsar": "echo '{\"total\":1}' | esker produce orders",
    "queues": "esker topic create jobs-workers-DLQ",
    "sql": "esker produce flights flights.jsonl.gz",
}
SHELL = r"""
set -eE -o pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
endless() { timeout --foreground --preserve-status -s TERM 2 "$@" || [ $? = 143 ] || [ $? = 130 ]; }
curl() { case " $* " in *" -N "*) endless "$CURL" -sS --fail-with-body "$@";; *) "$CURL" -sS --fail-with-body "$@";; esac; }
tail() { cat "$2"; }
yes() { for _ in $(seq 9); do echo "$1"; done; }
duckdb() { python3 -c 'import duckdb, sys; print(duckdb.sql(sys.argv[2]))' "$@"; }
serve() {
    local port=$(grep -oP -- '--listen \S+:\K\d+' <<<"$*" || echo $PORT) log=$(mktemp -p .)
    if [ -e $port.pid ]; then kill $(cat $port.pid); while kill -0 $(cat $port.pid) 2>/dev/null; do sleep 0.05; done; fi
    ESKER_LISTEN=127.0.0.1:$port "$ESKER_BINARY" serve "$@" >$log &
    echo $! >$port.pid
    until grep -q listening $log; do kill -0 $!; sleep 0.05; done
}
esker() {
    case " $* " in
    " serve "*) shift; serve "$@";;
    *" --follow "* | " consume "*) endless "$ESKER_BINARY" "$@";;
    *) "$ESKER_BINARY" "$@";;
    esac
}
export ESKER_URL=http://127.0.0.1:$PORT
T=$ESKER_URL/v1/topics/public/default/orders
serve
"""


def blocks_of(page):
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def prepare(folder):
    (folder / "orders.csv").write_text("order_id,country,total,created\no-1,DE,12.50,2026-01-01T10:00:00Z\n")
    (folder / "orders.jsonl").write_text('{"id":"o-2","at":"2026-01-01T10:00:00Z"}\n')
    (folder / "flights.jsonl").write_text('{"carrier":"UA","dep_delay":2}\n')
    subprocess.run(["gzip", folder / "flights.jsonl"], check=True)
    (folder / "app.log").write_text("started\n")
    (folder / "report.sql").write_text("select 1")
    (folder / "functions").symlink_to(ROOT / "functions")
    Authority(folder, "ca.crt").issue("server")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if not all(map(NOT_RUN.search, blocks_of(page)))], ids=lambda page: page.stem
)
def test_a_pages_examples_run(page, tmp_path):
    script = "\n".join([BEFORE.get(page.stem, ""), *(block for block in blocks_of(page) if not NOT_RUN.search(block))])
    assert set(re.findall(r"https?://([\w.]+)", script)) <= {"127.0.0.1", "localhost"}
    ports = {port: str(free_port()) for port in ("8080", "8081", "6650", "6651", "9092", "1883", "5672")}
    script = re.sub(r"(?:127\.0\.0\.1|localhost):(\d+)", lambda found: f"127.0.0.1:{ports[found[1]]}", script)
    script = script.replace("-b 127.0.0.1", f"-b 127.0.0.1:{ports['9092']}").replace(
        "-h 127.0.0.1", f"-h 127.0.0.1 -p {ports['1883']}"
    )
    # `serve` returns once it listens. A line whose comment is an error must give that.
    script = re.sub(
        r"^(.*?)\s+# (record \d+ does not .*)",
        r"{ ! \1; } 2>&1 | grep -F '\2'",
        script.replace(" &\n", "\n"),
        flags=re.MULTILINE,
    )
    prepare(tmp_path)
    own = os.environ | {"PORT": ports["8080"], "CURL": shutil.which("curl"), "no_proxy": "*"}
    with (tmp_path / "output").open("w") as output:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(["bash", "-c", SHELL + script], cwd=tmp_path, env=own, start_new_session=True, **quiet)
        try:
            assert shell.wait(120) == 0, (tmp_path / "output").read_text()[-1500:]
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


def test_the_other_examples_name_only_commands_and_flags_that_exist():
    lines = [line for page in PAGES for block in filter(NOT_RUN.search, blocks_of(page)) for line in block.splitlines()]
    commands = [line.split("#")[0].split() for line in lines if line.startswith("esker ")]
    assert len(commands) > 20
    for _, *words in commands:
        names = words[: 2 if words[0] in ("bench", "cluster", "tenant") else 1]
        shown = subprocess.check_output([os.environ["ESKER_BINARY"], *names, "--help"], text=True)
        assert all(f"{word} " in shown or f"{word}\n" in shown for word in words if word.startswith("--")), words


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
