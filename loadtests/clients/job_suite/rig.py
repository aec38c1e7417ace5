"""Functions and connectors on a server, the example modules, and PostgreSQL."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from protocol_suite.rig import TOPICS, Esker
from security_suite.rig import free_port, running, until

FUNCTIONS, CONNECTORS = "/v1/functions/public/default", "/v1/connectors/public/default"
MODULES = Path(__file__).parents[3] / "functions/target/wasm32-unknown-unknown/release"
PASSWORD = "a password for tests"


def module(name):
    return base64.b64encode((MODULES / f"{name}.wasm").read_bytes()).decode()


def topic(name):
    return f"{TOPICS}/{name}"


class Worker(Esker):
    def deploy(self, name, **settings):
        """A function starts at the first record, and writes to a topic of its own name."""
        if "type" in settings:
            return self.do("PUT", f"{CONNECTORS}/{name}", settings)
        return self.do("PUT", f"{FUNCTIONS}/{name}", {"from": "earliest", "output": name} | settings)

    def job(self, name):
        answer = self.ask("GET", f"{FUNCTIONS}/{name}")
        return answer.json() if answer.ok else self.do("GET", f"{CONNECTORS}/{name}")

    def reaches(self, name, seconds=60, **figures):
        """Waits until the job reports these, and gives its report."""
        reports = []
        try:
            until(lambda: reports.append(self.job(name)) or figures.items() <= reports[-1].items(), seconds)
        except AssertionError:
            raise AssertionError(f"{figures} is not in {reports[-1]}") from None
        return reports[-1]

    def put(self, name, values, **fields):
        return self.append(values, topic(name), **fields)

    def say(self, name, texts, **fields):
        self.do("POST", f"{topic(name)}/records", {"records": [{"value_text": text, **fields} for text in texts]})

    def got(self, name):
        return [record.get("value", record.get("value_text")) for record in self.records(topic(name))]

    def reasons(self, name):
        return [record["headers"]["esker-reason"] for record in self.records(topic(f"{name}-DLQ"))]

    def state(self, name):
        entries = [json.loads(line) for line in self.run("function", "state", name).splitlines()]
        return {entry["key"]: entry.get("counter", entry.get("value_text")) for entry in entries}


class Postgres:
    def __init__(self, port):
        self.port, self.url = port, f"postgres://esker@127.0.0.1:{port}/postgres"

    def attempt(self, statements):
        command = ["psql", f"{self.url}?sslmode=disable", "-XqAt", "-v", "ON_ERROR_STOP=1"]
        own = os.environ | {"PGPASSWORD": PASSWORD}
        return subprocess.run(command, input=statements, env=own, capture_output=True, text=True, check=False)

    def sql(self, statements):
        ended = self.attempt(statements)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.strip()

    def connector(self, direction, table, topic, **settings):
        own = {"url": self.url, "topic": topic, "settings": {"table": table, **settings}}
        return {"type": f"postgres_{direction}", "secrets": {"password": PASSWORD}} | own

    def differences(self, one, other):
        one, other = (f"select t::text from {table} t" for table in (one, other))
        return int(self.sql(f"select count(*) from (({one} except {other}) union all ({other} except {one})) d"))


@contextlib.contextmanager
def postgres_server(certificate_and_key=None):
    """It refuses to run as root, and pytest's folders are closed to others."""
    user = {"user": "nobody", "cwd": "/"} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as directory:
        folder, database = Path(directory), Postgres(free_port())
        (folder / "password").write_text(PASSWORD)
        settings = {"port": database.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        settings |= {"wal_level": "logical", "fsync": "off", "timezone": "Asia/Tokyo", "datestyle": "German"}
        for name, file in zip(("ssl_cert_file", "ssl_key_file"), certificate_and_key or (), strict=False):
            settings |= {"ssl": "on", name: shutil.copy(file, folder)}
        for path in [folder, *folder.iterdir()] if user else []:
            shutil.chown(path, "nobody")
        for path in folder.iterdir():
            path.chmod(0o600)
        create = ["initdb", "-D", folder / "data", "-U", "esker", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([*create, "--pwfile", folder / "password"], check=True, stdout=subprocess.DEVNULL, **user)
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with running("postgres", "-D", folder / "data", *flags, stderr=subprocess.DEVNULL, **user) as process:
            until(lambda: database.attempt("select").returncode == 0)
            try:
                yield database
            finally:
                process.send_signal(3)
                process.wait()
