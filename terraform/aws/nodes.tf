data "aws_ami" "this" {
  most_recent = true
  # Debian's own account.
  owners = var.image == null ? ["136693071363"] : null

  filter {
    name   = var.image == null ? "name" : "image-id"
    values = [coalesce(var.image, "debian-12-amd64-*")]
  }
}

data "aws_ec2_instance_type" "bookie" {
  instance_type = var.bookies.type

  lifecycle {
    postcondition {
      condition     = self.instance_storage_supported
      error_message = "bookies.type has no local disk; take one such as i4i.xlarge or m6id.xlarge."
    }
  }
}

locals {
  hosts = concat(var.hostname[*], [aws_lb.this.dns_name])

  cluster = {
    cloud_script     = file("${path.module}/cloud.sh")
    packages         = ["awscli"]
    etcd_addresses   = aws_network_interface.etcd[*].private_ip
    authority_secret = local.secrets.authority
  }

  esker = {
    binary_url    = one(concat(var.binary.url[*], [for object in aws_s3_object.binary : "s3://${object.bucket}/${object.key}"]))
    binary_sha256 = lower(var.binary.sha256)
    bucket_url    = "s3://${aws_s3_bucket.records.bucket}"
    token_secret  = local.secrets.tokens
    settings      = var.settings
  }

  machine = {
    image             = data.aws_ami.this.id
    root_device       = data.aws_ami.this.root_device_name
    key_name          = var.key_name
    security_group_id = aws_security_group.this["nodes"].id
    subnet_ids        = local.subnet_ids
  }
}

module "bookie_boot" {
  source          = "../modules/node"
  role            = "bookie"
  cluster         = local.cluster
  esker           = local.esker
  disk            = "nvme-Amazon_EC2_NVMe_Instance_Storage_*"
  cloud_variables = { AWS_REGION = data.aws_region.this.region, GROUP = "${var.name}-bookie" }
}

module "broker_boot" {
  source          = "../modules/node"
  role            = "broker"
  cluster         = local.cluster
  esker           = local.esker
  front           = { hosts = local.hosts, certificate_secret = var.certificate_secret }
  cloud_variables = { AWS_REGION = data.aws_region.this.region, GROUP = "${var.name}-broker" }
}

module "bookies" {
  source        = "./group"
  name          = "${var.name}-bookie"
  machine       = local.machine
  instance_type = data.aws_ec2_instance_type.bookie.instance_type
  profile_arn   = aws_iam_instance_profile.this["bookie"].arn
  boot_script   = module.bookie_boot.boot_script
  size          = { min = var.bookies.count, max = var.bookies.count }

  depends_on = [
    aws_volume_attachment.etcd,
    aws_vpc_endpoint.s3,
    aws_vpc_security_group_egress_rule.all,
    aws_vpc_security_group_ingress_rule.between_groups,
  ]
}

module "brokers" {
  source            = "./group"
  name              = "${var.name}-broker"
  machine           = local.machine
  instance_type     = var.brokers.type
  profile_arn       = aws_iam_instance_profile.this["broker"].arn
  boot_script       = module.broker_boot.boot_script
  size              = { min = var.brokers.min, max = var.brokers.max }
  target_group_arns = [for listener in aws_lb_listener.this : listener.default_action[0].target_group_arn]
  depends_on        = [module.bookies]
}

resource "aws_autoscaling_policy" "brokers" {
  name                   = "cpu"
  autoscaling_group_name = module.brokers.name
  policy_type            = "TargetTrackingScaling"

  target_tracking_configuration {
    target_value = 60

    predefined_metric_specification {
      predefined_metric_type = "ASGAverageCPUUtilization"
    }
  }
}
