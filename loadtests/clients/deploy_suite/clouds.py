"""What each cloud does with its module's resources: hands out boot scripts, secrets and disks, and runs the hooks."""

import base64
import gzip
import json
import socket

ETCD_ADDRESS = '"127.0.42.${10 + count.index}"'


class Aws:
    module, variables = "aws", {}
    override = f"""
        resource "aws_network_interface" "etcd" {{ private_ip = {ETCD_ADDRESS} }}
        resource "aws_secretsmanager_secret_version" "this" {{ secret_id = each.key }}
    """

    def __init__(self, state):
        self.state, self.environment = state, {}
        self.secrets = {it["secret_id"]: it["secret_string"] for it in state.all("aws_secretsmanager_secret_version")}

    def boot_script(self, role, member):
        if role == "etcd":
            packed = self.state[f"aws_instance.etcd[{member}]"]["user_data_base64"]
        else:
            packed = self.state[f"module.{role}s.aws_launch_template.this"]["user_data"]
        return gzip.decompress(base64.b64decode(packed))

    def readable_secrets(self, role):
        rights = json.loads(self.state[f'aws_iam_role_policy.this["{role}"]']["policy"])["Statement"]
        return next(right["Resource"] for right in rights if "secretsmanager:GetSecretValue" in right["Action"])

    def disk_name(self, role, member):
        volume = self.state[f"aws_ebs_volume.etcd[{member}]"]["id"].replace("-", "")
        return (
            f"nvme-Amazon_Elastic_Block_Store_{volume}"
            if role == "etcd"
            else "nvme-Amazon_EC2_NVMe_Instance_Storage_AWS1"
        )

    def metadata(self, address, zone):
        return {
            "local-ipv4": address,
            "availability-zone": zone,
            "instance-id": "i-1",
            "target-lifecycle-state": "InService",
        }

    def has_answered(self, machine, role, transition):
        group = self.state[f"module.{role}s.aws_autoscaling_group.this"]
        (hook,) = (it for it in group["initial_lifecycle_hook"] if it["lifecycle_transition"].endswith(transition))
        return machine.path(f"/run/machine/{group['name']}-{hook['name']}").exists()

    def has_joined(self, machine, role):
        return self.has_answered(machine, role, "LAUNCHING")

    def retire(self, machine, role):
        """Gives a test of whether the cloud would now take the machine away."""
        machine.write("/run/machine/metadata/target-lifecycle-state", "Terminated")
        return lambda: self.has_answered(machine, role, "TERMINATING")


class Gcp:
    module, variables = "gcp", {"project": "esker-test", "region": "europe-west1"}
    override = f"""
        resource "google_compute_address" "etcd" {{ address = {ETCD_ADDRESS} }}
        resource "google_compute_address" "front" {{ address = "127.0.42.2" }}
    """

    def __init__(self, state):
        # The S3 server stands in for GCS.
        self.state, self.environment = state, {"ESKER_BUCKET": "s3://records"}
        versions = {
            name: state[f'google_secret_manager_secret_version.this["{name}"]'] for name in ("tokens", "authority")
        }
        self.secrets = {f"esker-{name}": version["secret_data"] for name, version in versions.items()}

    def boot_script(self, role, member):
        etcd, other = f"google_compute_instance.etcd[{member}]", f'google_compute_instance_template.this["{role}"]'
        return self.state[etcd if role == "etcd" else other]["metadata"]["startup-script"]

    def readable_secrets(self, role):
        start = f'google_secret_manager_secret_iam_member.this["{role} '
        return [it["secret_id"] for address, it in self.state.resources.items() if address.startswith(start)]

    def disk_name(self, role, member):
        attached = self.state[f"google_compute_instance.etcd[{member}]"]["attached_disk"][0]["device_name"]
        return f"google-{attached}" if role == "etcd" else "google-local-nvme-ssd-0"

    def metadata(self, address, zone):
        return {"ip": address, "zone": f"projects/1/zones/{zone}"}

    def has_joined(self, machine, _):
        port = self.state["google_compute_health_check.joined"]["tcp_health_check"][0]["port"]
        with socket.socket() as probe:
            return probe.connect_ex((machine.address, port)) == 0

    def retire(self, machine, _):
        shutdown = machine.start("systemctl", "poweroff")
        return lambda: shutdown.poll() == 0
