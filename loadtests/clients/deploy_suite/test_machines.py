"""Clusters that boot from the scripts that the Terraform modules render."""

import hashlib
import itertools
import ssl
import subprocess

import pytest
from security_suite.rig import until

from .clouds import Aws, Gcp
from .load import Load
from .tofu import Tofu


class Region:
    def __init__(self, directory, kind, binary, served, bucket, new_machine):
        variables = {**kind.variables, "binary": binary, "settings": {"shards": 3, "cache-size": 0}}
        self.state = Tofu(directory, kind.module).mocked_state(variables, kind.override)
        self.directory, self.cloud, self.bucket, self.new_machine = directory, kind(self.state), bucket, new_machine
        self.numbers = itertools.count(20)
        (directory / "cloud/secrets").mkdir(parents=True)
        (directory / "cloud/binary").write_bytes(served)
        for name, value in self.cloud.secrets.items():
            (directory / "cloud/secrets" / name).write_text(value)

    def provide(self, role, zone):
        """A machine that has not yet run its script. Only etcd's address and disk are those of its predecessor."""
        number = next(self.numbers)
        address = f"127.0.42.{10 + zone if role == 'etcd' else number}"
        pulsar = {"ESKER_PULSAR_LISTEN": f"{address}:6651"} if role == "broker" else {}
        machine = self.new_machine(f"{role}-{number}", address, self.bucket | self.cloud.environment | pulsar)
        for name, value in self.cloud.metadata(address, f"zone-{zone}").items():
            machine.write(f"/run/machine/metadata/{name}", value)
        machine.write("/run/machine/readable-secrets", "\n".join(self.cloud.readable_secrets(role)))
        machine.write("/run/machine/boot", self.cloud.boot_script(role, zone), 0o755)
        if role != "broker":
            machine.disk = self.directory / f"etcd-disk-{zone}" if role == "etcd" else machine.directory / "disk"
            machine.disk.with_suffix(".files").mkdir(exist_ok=True)
            subprocess.run(["truncate", "--size", "16M", machine.disk], check=True)
            machine.path(f"/dev/disk/by-id/{self.cloud.disk_name(role, zone)}").symlink_to(machine.disk)
        return machine

    def boot(self, role, zones):
        machines = [self.provide(role, zone) for zone in zones]
        for machine in machines:
            machine.run("/run/machine/boot")
        for machine in machines:
            until(lambda it=machine: is_healthy_etcd(it) if role == "etcd" else self.cloud.has_joined(it, role))
        return machines


def is_healthy_etcd(machine):
    own, authority = "/etc/esker/secrets/node.pem", "/etc/esker/secrets/authority.pem"
    flags = ["--endpoints", f"https://{machine.address}:2379", "--cacert", authority, "--cert", own, "--key", own]
    return machine.succeeds("etcdctl", *flags, "get", "any")


def file_system_id(machine):
    return machine.output("blkid", "--probe", "--match-tag", "UUID", "--output", "value", machine.disk)


@pytest.mark.parametrize("kind", [Aws, Gcp])
def test_every_node_is_replaced_under_load_and_nothing_is_lost(kind, tmp_path, archive, launcher, bucket, new_machine):
    # Between them the two clouds try both ways to give the binary, and both of its forms.
    served = (archive if kind is Aws else launcher).read_bytes()
    source = {"file": str(archive)} if kind is Aws else {"url": "https://releases.esker.test/esker"}
    region = Region(
        tmp_path, kind, source | {"sha256": hashlib.sha256(served).hexdigest()}, served, bucket, new_machine
    )
    etcds = [region.provide("etcd", zone) for zone in range(3)]
    for machine in etcds:
        machine.run("/run/machine/boot")
    nodes = {"bookie": region.boot("bookie", range(3)), "broker": region.boot("broker", range(2))}
    for machine in (etcds[0], nodes["bookie"][0], nodes["broker"][0]):
        machine.run("bash", "-c", "! systemd-analyze verify --man=no /etc/systemd/system/esker* 2>&1 | grep esker")

    outputs, broker = region.state.outputs, nodes["broker"][0]
    (tmp_path / "ca.crt").write_text(outputs["ca_certificate"])
    host = outputs["url"].removeprefix("https://").removesuffix(":8443")
    before = ssl.get_server_certificate((broker.address, 8443))
    broker.run("esker-node", "renew")
    until(lambda: ssl.get_server_certificate((broker.address, 8443)) != before)

    urls = [machine.url for machine in nodes["broker"]]
    with Load(urls, broker.output("bash", "-c", outputs["token_command"]), tmp_path / "ca.crt", host) as load:
        load.goes_on()
        assert [load.node_at(machine.address)["zone"] for machine in nodes["bookie"]] == ["zone-0", "zone-1", "zone-2"]
        for role, machines in nodes.items():
            for zone, old in enumerate(machines):
                assert role == "broker" or list(old.disk.with_suffix(".files").glob("journal/*"))
                (new,) = region.boot(role, [zone])
                if role == "broker":
                    urls[zone] = new.url
                until(region.cloud.retire(old, role))
                left = load.node_at(old.address)
                assert left is None or left["state"] == "drained", left
                old.destroy()
                load.goes_on()
        for zone, old in enumerate(etcds):
            formatted = file_system_id(old)
            old.run("systemctl", "poweroff")
            old.destroy()
            (new,) = region.boot("etcd", [zone])
            assert file_system_id(new) == formatted
            load.goes_on()
        load.check()
        steps = load.ask("GET", "cluster/traffic").json()
        assert steps["silent_nodes"] == 0 and any(step["records_in"] for step in steps["steps"])


def test_a_binary_with_another_hash_is_never_installed(tmp_path, launcher, new_machine):
    binary = {"url": "https://releases.esker.test/esker", "sha256": "0" * 64}
    machine = Region(tmp_path, Gcp, binary, launcher.read_bytes(), {}, new_machine).provide("bookie", 0)
    assert not machine.succeeds("/run/machine/boot")
    assert "the binary has the SHA-256" in machine.said() and not (machine.directory / "usr/local/bin/esker").exists()
