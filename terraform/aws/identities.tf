module "secrets" {
  source = "../modules/secrets"
  name   = var.name
}

resource "aws_secretsmanager_secret" "this" {
  for_each    = toset(["tokens", "authority"])
  name_prefix = "${var.name}-${each.key}-"
}

resource "aws_secretsmanager_secret_version" "this" {
  for_each      = aws_secretsmanager_secret.this
  secret_id     = each.value.arn
  secret_string = module.secrets.values[each.key]
}

data "aws_caller_identity" "this" {}

data "aws_partition" "this" {}

locals {
  secrets = { for name, version in aws_secretsmanager_secret_version.this : name => version.secret_id }
  groups  = "arn:${data.aws_partition.this.partition}:autoscaling:${data.aws_region.this.region}:${data.aws_caller_identity.this.account_id}:autoScalingGroup:*:autoScalingGroupName"

  node_rights = { for role in ["broker", "bookie"] : role => concat(
    [
      { Action = ["s3:ListBucket"], Resource = [aws_s3_bucket.records.arn] },
      {
        Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
        Resource = ["${aws_s3_bucket.records.arn}/*"]
      },
      {
        Action   = ["secretsmanager:GetSecretValue"]
        Resource = concat(values(local.secrets), role == "broker" ? var.certificate_secret[*] : [])
      },
      {
        Action   = ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"]
        Resource = ["${local.groups}/${var.name}-${role}"]
      },
    ],
    [for bucket in aws_s3_bucket.binary : { Action = ["s3:GetObject"], Resource = ["${bucket.arn}/*"] }],
  ) }

  rights = merge(local.node_rights, {
    etcd = [{ Action = ["secretsmanager:GetSecretValue"], Resource = [local.secrets.authority] }]
  })
}

resource "aws_iam_role" "this" {
  for_each    = toset(["broker", "bookie", "etcd"])
  name_prefix = "${var.name}-${each.key}-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "this" {
  for_each = aws_iam_role.this
  role     = each.value.name
  name     = "esker"
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for right in local.rights[each.key] : merge(right, { Effect = "Allow" })]
  })
}

resource "aws_iam_instance_profile" "this" {
  for_each    = aws_iam_role_policy.this
  name_prefix = "${var.name}-${each.key}-"
  role        = each.value.role
}
