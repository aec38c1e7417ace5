"""What can be checked of the modules without a cloud."""

import json
import subprocess

import boto3
import pytest
from security_suite.rig import curl, free_port, running, until

from .tofu import ROOT, Tofu


def test_modules_and_scripts_pass_their_linters():
    subprocess.run(["tofu", "fmt", "-check", "-diff", "-recursive"], cwd=ROOT / "terraform", check=True)
    subprocess.run(["tflint", "--recursive"], cwd=ROOT / "terraform", check=True)
    scripts = ["terraform/modules/node/files/esker-node", "terraform/aws/cloud.sh", "terraform/gcp/cloud.sh"]
    scripts += ["deploy/build-archive", "loadtests/clients/deploy_suite/stand_ins/cloud", ".ci/run"]
    subprocess.run(["shellcheck", *scripts], cwd=ROOT, check=True)


@pytest.mark.parametrize("module", ["aws", "gcp"])
def test_a_module_passes_its_tests_with_mocked_providers(tmp_path, module):
    assert " 0 failed" in Tofu(tmp_path, module).run("test")


@pytest.mark.parametrize("module", ["aws", "gcp"])
def test_an_example_fits_the_providers_schemas(tmp_path, module):
    assert "Warning" not in Tofu(tmp_path, f"{module}/example").run("validate")


def test_aws_is_applied_and_destroyed_and_the_records_stay(tmp_path, archive, stack):
    port = free_port()
    url, quiet = f"http://127.0.0.1:{port}", {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    stack.enter_context(running("moto_server", "-H", "127.0.0.1", "-p", str(port), **quiet))
    until(lambda: curl(f"{url}/moto-api/").returncode == 0)
    session = boto3.Session("test", "test", region_name="us-east-1")
    ec2, s3, scaling = (session.client(name, endpoint_url=url) for name in ("ec2", "s3", "autoscaling"))
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    # S3 Control puts the account's number before the host's name, which then leads nowhere without a proxy.
    tofu = Tofu(tmp_path, "aws", AWS_ENDPOINT_URL=url, HTTP_PROXY=url, AWS_REGION="us-east-1", **keys)
    (tofu.directory / "provider.tf").write_text('provider "aws" { s3_use_path_style = true }\n')
    binary = {"file": str(archive), "sha256": archive.with_suffix(".gz.sha256").read_text().split()[0]}
    variables = {"binary": binary, "image": ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]}
    (tofu.directory / "terraform.tfvars.json").write_text(json.dumps(variables))

    network = {"subnet_ids": [subnet["SubnetId"] for subnet in ec2.describe_subnets()["Subnets"][:3]]}
    plan = tofu.run("plan", f"-var=network={json.dumps(network)}")
    assert "aws_lb.this will be created" in plan and "aws_vpc.new" not in plan and "aws_nat_gateway" not in plan

    tofu.run("apply", "-auto-approve", "-parallelism=30")
    groups = scaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    assert [(len(it["Instances"]), len(it["AvailabilityZones"])) for it in groups] == [(3, 3), (3, 3)]
    records = tofu.run("output", "-raw", "bucket").removeprefix("s3://")
    # It refuses plain HTTP, which is all that the emulator speaks.
    s3.delete_bucket_policy(Bucket=records)
    s3.put_object(Bucket=records, Key="only-copy", Body=b"kept")

    # Unlike EC2, the emulator does not detach these from an instance that it terminates.
    tofu.run("state rm", "aws_network_interface.etcd")
    ended = tofu.attempt("destroy", "-auto-approve", "-parallelism=30")
    left = [name for name in tofu.run("state list").split() if name.startswith("aws_")]
    assert "BucketNotEmpty" in ended.stderr and left == ["aws_s3_bucket.records"], ended.stderr
    assert s3.get_object(Bucket=records, Key="only-copy")["Body"].read() == b"kept"
    assert all(s3.get_public_access_block(Bucket=records)["PublicAccessBlockConfiguration"].values())
    s3.delete_object(Bucket=records, Key="only-copy")
    tofu.run("destroy", "-auto-approve")
    assert s3.list_buckets()["Buckets"] == []
