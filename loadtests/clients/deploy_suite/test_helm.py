"""The chart, and a cluster of pods that are started and stopped as its manifests say."""

import base64
import re
import shutil
import subprocess

import pytest
import yaml
from security_suite.rig import curl, free_port, running, until

from .load import Load
from .tofu import ROOT

CHART = ROOT / "deploy/helm/esker"
REQUIRED = "image.repository=example.test/esker,bucket=s3://records,etcd.endpoints={etcd:2379}"
PODS = [f"logs-esker-{role}-{number}" for role, count in [("bookie", 3), ("broker", 2)] for number in range(count)]
ADDRESSES = {pod: f"127.0.43.{number}" for number, pod in enumerate(PODS, 10)}


def helm(action, *settings):
    command = ["helm", *action.split(), CHART, "--namespace", "data", *(f"--set={it}" for it in settings)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def render(*settings):
    ended = helm("template logs", REQUIRED, *settings)
    assert ended.returncode == 0, ended.stderr
    return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(ended.stdout) if it}


def test_the_chart_passes_its_linter_and_names_wrong_values():
    assert helm("lint --strict", REQUIRED).returncode == 0
    assert all(name in helm("template logs").stderr for name in ("repository", "bucket", "endpoints"))
    for setting, cause in [
        ("bookie.replicas=2", "replicas"),
        ("bucet=x", "bucet"),
        ("settings.listen=x", "itself sets"),
    ]:
        assert cause in helm("template logs", REQUIRED, setting).stderr


def test_every_file_that_a_config_names_is_mounted_from_the_users_secrets():
    objects = render("existingSecret=own,certificateSecret=public,etcd.tlsSecret=way")
    assert "Secret" not in {kind for kind, _ in objects}
    for role, expected in [("broker", {"own", "public", "way"}), ("bookie", {"own", "way"})]:
        pod = objects["StatefulSet", f"logs-esker-{role}"]["spec"]["template"]
        secrets = {it["name"]: it["secret"]["secretName"] for it in pod["spec"]["volumes"] if "secret" in it}
        mounts = {it["mountPath"]: secrets.get(it["name"]) for it in pod["spec"]["containers"][0]["volumeMounts"]}
        folders = re.findall(r'"(/etc/\S+)/', objects["ConfigMap", "logs-esker"]["data"][f"{role}.toml"])
        assert {mounts[folder] for folder in folders} == expected
        budget = objects["PodDisruptionBudget", f"logs-esker-{role}"]["spec"]
        assert budget == {"maxUnavailable": 1, "selector": {"matchLabels": pod["metadata"]["labels"]}}


class Pod:
    def __init__(self, name, objects, directory, launcher, bucket, new_machine):
        owner, address = objects["StatefulSet", name.rsplit("-", 1)[0]]["spec"], ADDRESSES[name]
        spec, domain = owner["template"]["spec"], f"{owner['serviceName']}.data.svc"
        (self.container,), self.host, self.volume = spec["containers"], f"{name}.{domain}", directory / f"{name}.volume"
        # Before Kubernetes 1.35 a pod has no label for its zone.
        fields = {"metadata.name": name, "metadata.labels['topology.kubernetes.io/zone']": ""}
        variables = {"ESKER_PULSAR_LISTEN": f"{address}:6651"} if "broker" in name else {}
        for it in self.container["env"]:
            value = it["value"] if "value" in it else fields[it["valueFrom"]["fieldRef"]["fieldPath"]]
            variables[it["name"]] = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], value)
        self.machine = machine = new_machine(name, address, bucket | variables)
        machine.write("/usr/local/bin/esker", launcher.read_bytes(), 0o755)
        hosts = [f"{address} localhost", *(f"{it} {pod}.{domain}" for pod, it in ADDRESSES.items())]
        machine.write("/etc/hosts", "\n".join(hosts) + "\n")
        volumes = {it["name"]: it for it in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume = volumes.get(mount["name"])
            if volume is None:
                self.volume.mkdir(exist_ok=True)
                machine.run("/usr/bin/mount", "--mkdir", "--bind", self.volume, mount["mountPath"])
            for file, content in files_of(volume or {}, objects).items():
                machine.write(f"{mount['mountPath']}/{file}", content)
        self.process = machine.start("esker", *self.container["args"])

    def passes(self, action):
        if "exec" in action:
            return self.machine.succeeds(*action["exec"]["command"])
        ask, ports = action["httpGet"], {it["name"]: it["containerPort"] for it in self.container["ports"]}
        url = f"{ask['scheme']}://{self.machine.address}:{ports[ask['port']]}{ask['path']}"
        return curl("--fail", "--insecure", url).returncode == 0

    def wait_until_ready(self):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            until(lambda probe=probe: self.passes(self.container[probe]))

    def delete(self, between):
        assert self.passes(self.container["lifecycle"]["preStop"]), self.machine.said()
        between()
        self.machine.run("pkill", "--exact", "esker")
        assert self.process.wait(timeout=60) == 0, self.machine.said()
        self.machine.destroy()


def files_of(volume, objects):
    if "secret" in volume:
        data = objects["Secret", volume["secret"]["secretName"]]["data"]
        return {it["path"]: base64.b64decode(data[it["key"]]) for it in volume["secret"]["items"]}
    return objects["ConfigMap", volume["configMap"]["name"]]["data"] if "configMap" in volume else {}


@pytest.fixture
def etcd(tmp_path, stack):
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    flags = ["--data-dir", tmp_path / "etcd", "--listen-client-urls", clients, "--advertise-client-urls", clients]
    stack.enter_context(running("etcd", *flags, "--listen-peer-urls", peers, stderr=subprocess.DEVNULL))
    return clients.removeprefix("http://")


def test_every_pod_is_replaced_under_load_and_nothing_is_lost(tmp_path, etcd, launcher, bucket, new_machine):
    objects = render(f"etcd.endpoints={{{etcd}}},broker.replicas=2,settings.shards=3,settings.cache-size=0")
    pods = {name: Pod(name, objects, tmp_path, launcher, bucket, new_machine) for name in PODS}
    for pod in pods.values():
        pod.wait_until_ready()
    broker = pods[PODS[-1]].machine
    notes = (CHART / "templates/NOTES.txt").read_text()
    token = broker.output(*re.search(r"-- (esker token .*)", notes)[1].split())
    shutil.copy(broker.path("/etc/esker/secrets/ca.crt"), tmp_path)

    urls = [pods[name].machine.url for name in PODS[3:]]
    with Load(urls, token, tmp_path / "ca.crt", "logs-esker.data.svc") as load:
        # The first bookie keeps its volume once, as in an upgrade. Then each loses it.
        for turn, name in enumerate([PODS[0], *PODS]):
            load.goes_on()
            old, is_broker = pods[name], "broker" in name
            if is_broker:
                urls.remove(old.machine.url)
                old.delete(lambda: None)
            else:
                assert load.node_at(old.host)["hot_segments"] > 0
                old.delete(lambda old=old: assert_drained(load.node_at(old.host)))
                if turn > 0:
                    shutil.rmtree(old.volume)
            pods[name] = Pod(name, objects, tmp_path, launcher, bucket, new_machine)
            pods[name].wait_until_ready()
            assert load.node_at(old.host)["state"] == "up"
            if is_broker:
                urls.append(old.machine.url)
        load.check()


def assert_drained(node):
    assert node["state"] == "drained" and node["hot_segments"] == 0
