"""The archive, the systemd unit and the Compose file. No container engine runs the Dockerfile; its commands are run."""

import json
import re
import subprocess
import tarfile

from security_suite.rig import curl, until

from .tofu import ROOT

ADDRESS = "127.0.44.1"
RECORDS = f"http://{ADDRESS}:8443/v1/topics/public/default/t/records"


def append(*flags):
    until(lambda: curl("--fail", f"http://{ADDRESS}:8443/readyz").returncode == 0)
    return json.loads(curl(RECORDS, "--json", '{"records":[{"value":1}]}', *flags).stdout)


def test_the_archive_is_the_same_each_time_and_its_unit_keeps_records(tmp_path, archive, launcher, new_machine):
    subprocess.run([ROOT / "deploy/build-archive", tmp_path, launcher], check=True)
    assert (tmp_path / archive.name).read_bytes() == archive.read_bytes()
    subprocess.run(["sha256sum", "--check", f"{archive.name}.sha256"], cwd=tmp_path, check=True)

    machine = new_machine("host", ADDRESS, {})
    with tarfile.open(archive) as packed:
        files = {it.name.split("/", 1)[1]: packed.extractfile(it).read() for it in packed if it.isfile()}
    assert {"LICENSE", "terraform/aws/nodes.tf", "deploy/helm/esker/Chart.yaml"} < set(files)
    machine.write("/usr/local/bin/esker", files["esker"], 0o755)
    machine.write("/etc/esker/esker.toml", files["deploy/systemd/esker.toml"])
    machine.write("/etc/esker/environment", "")
    machine.write("/etc/systemd/system/esker.service", files["deploy/systemd/esker.service"])
    machine.run("systemctl", "enable", "esker.service")
    for offset in range(2):
        machine.run("systemctl", "start", "esker.service")
        assert append()["first_offset"] == offset
        machine.run("systemctl", "stop", "esker.service")


def test_the_compose_services_run_the_images_command_with_tokens(launcher, new_machine):
    config = subprocess.check_output(["docker-compose", "--file", ROOT / "compose.yaml", "config", "--format", "json"])
    services = json.loads(config)["services"]
    image = dict(re.findall(r"^([A-Z]+) (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
    assert int(image["USER"]) > 0 and services["esker"]["volumes"][0]["target"] == image["VOLUME"]

    machine = new_machine("container", ADDRESS, services["esker"]["environment"])
    machine.write("/usr/local/bin/esker", launcher.read_bytes(), 0o755)
    machine.run("mkdir", "-p", image["WORKDIR"])
    make_secret = [
        "env",
        "--chdir",
        image["WORKDIR"],
        *services["secret"]["entrypoint"],
        *services["secret"]["command"],
    ]
    machine.run(*make_secret)
    token = machine.output("esker", "token", "create", "--subject", "admin", "--admin")
    machine.run(*make_secret)
    command = json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"])
    machine.start(*(word.replace("0.0.0.0:8080", f"{ADDRESS}:8443") for word in command))
    assert append()["error"]["code"] == "unauthenticated"
    assert append("--oauth2-bearer", token)["count"] == 1
