mock_provider "aws" {
  mock_data "aws_region" { defaults = { region = "us-east-1" } }
  mock_data "aws_partition" { defaults = { partition = "aws" } }
  mock_data "aws_availability_zones" { defaults = { names = ["us-east-1a", "us-east-1b", "us-east-1c", "us-east-1d"] } }
  mock_data "aws_ec2_instance_type" { defaults = { instance_storage_supported = true } }
  mock_data "aws_vpc" { defaults = { cidr_block = "10.7.0.0/16" } }
  mock_resource "aws_s3_bucket" { defaults = { bucket = "records", arn = "arn:aws:s3:::records" } }
  mock_resource "aws_launch_template" { defaults = { id = "lt-1", latest_version = 1 } }
  mock_resource "aws_iam_instance_profile" { defaults = { arn = "arn:aws:iam::123456789012:instance-profile/p" } }
  mock_resource "aws_lb_target_group" { defaults = { arn = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/t/1" } }
  mock_resource "aws_lb" {
    defaults = { dns_name = "front.esker.test", arn = "arn:aws:elasticloadbalancing:us-east-1:123456789012:loadbalancer/net/l/1" }
  }
}

variables {
  binary = { url = "https://releases.esker.test/esker.tar.gz", sha256 = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef" }
}

run "the_defaults_are_private_and_hold_no_secret_in_a_boot_script" {
  assert {
    condition     = length(distinct(aws_ebs_volume.etcd[*].availability_zone)) == 3 && length(local.subnet_ids) == 3
    error_message = "There are not three zones."
  }
  assert {
    condition     = aws_lb.this.internal && length(aws_vpc_security_group_ingress_rule.from_clients) == 0
    error_message = "It can be reached from outside."
  }
  assert {
    condition     = !aws_s3_bucket.records.force_destroy && aws_vpc_endpoint.s3[0].route_table_ids == toset(aws_route_table.private[*].id)
    error_message = "The bucket can be emptied, or has no private route."
  }
  assert {
    condition = !anytrue([for script in [module.broker_boot.boot_script, module.bookie_boot.boot_script, module.etcd_boot[0].boot_script] :
      strcontains(script, nonsensitive(module.secrets.values.tokens)) || strcontains(script, "PRIVATE KEY")
    ])
    error_message = "A boot script holds a secret."
  }
  assert {
    condition     = length(base64gzip(module.broker_boot.boot_script)) < 16384
    error_message = "The boot script is too large for user data."
  }
  assert {
    condition     = [for it in jsondecode(aws_iam_role_policy.this["etcd"].policy).Statement : length(it.Resource)] == [1]
    error_message = "etcd has more rights than it needs."
  }
  assert {
    condition     = !anytrue([for it in aws_iam_role_policy.this : can(regex("\"\\*\"|\\w:\\*\"", it.policy))])
    error_message = "A role has a right on everything."
  }
}

run "a_public_name_gets_its_certificate_on_the_brokers_alone" {
  variables {
    public             = true
    client_cidrs       = ["203.0.113.7/32"]
    hostname           = "esker.example.com"
    certificate_secret = "arn:aws:secretsmanager:us-east-1:123456789012:secret:own"
  }
  assert {
    condition     = output.url == "https://esker.example.com:8443" && !aws_lb.this.internal
    error_message = "The URL is not the public name."
  }
  assert {
    condition     = [for role in ["broker", "bookie"] : strcontains(aws_iam_role_policy.this[role].policy, "secret:own")] == [true, false]
    error_message = "The wrong roles may read the certificate."
  }
}

# A mock gives all three the same zone. A good network is planned against the emulator.
run "subnets_in_one_zone_are_refused" {
  command = plan
  variables {
    network = { subnet_ids = ["subnet-a", "subnet-b", "subnet-c"] }
  }
  expect_failures = [data.aws_vpc.given]
}

run "wrong_variables_are_refused" {
  command = plan
  variables {
    binary             = { url = "http://plain.test/esker", sha256 = "abc" }
    name               = "Esker"
    network_cidr       = "10.0.0.0/28"
    client_cidrs       = ["everyone"]
    certificate_secret = "no-arn"
    settings           = { insecure = "true" }
    bookies            = { count = 2 }
    brokers            = { min = 4, max = 3 }
    network            = { subnet_ids = ["subnet-a"] }
    image              = "debian"
    etcd_type          = "large"
  }
  expect_failures = [
    var.binary, var.name, var.network_cidr, var.client_cidrs, var.certificate_secret, var.settings, var.bookies, var.brokers, var.network,
    var.image, var.etcd_type,
  ]
}

run "a_file_with_another_hash_is_refused" {
  command = plan
  variables {
    binary = { file = "cloud.sh", sha256 = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef" }
  }
  expect_failures = [var.binary]
}
