# A member is its address and its disk, and both outlive the machine.

resource "aws_network_interface" "etcd" {
  count           = 3
  subnet_id       = local.subnet_ids[count.index]
  security_groups = [aws_security_group.this["etcd"].id]
}

resource "aws_ebs_volume" "etcd" {
  count             = 3
  availability_zone = local.zones[count.index]
  type              = "gp3"
  size              = 20
  encrypted         = true
  tags              = { Name = "${var.name}-etcd-${count.index}" }
}

module "etcd_boot" {
  count           = 3
  source          = "../modules/node"
  role            = "etcd"
  cluster         = local.cluster
  etcd_member     = count.index
  disk            = "nvme-Amazon_Elastic_Block_Store_${replace(aws_ebs_volume.etcd[count.index].id, "-", "")}"
  cloud_variables = { AWS_REGION = data.aws_region.this.region }
}

resource "aws_instance" "etcd" {
  count                = 3
  ami                  = data.aws_ami.this.id
  instance_type        = var.etcd_type
  key_name             = var.key_name
  iam_instance_profile = aws_iam_instance_profile.this["etcd"].name
  user_data_base64     = base64gzip(module.etcd_boot[count.index].boot_script)
  tags                 = { Name = "${var.name}-etcd-${count.index}" }

  primary_network_interface {
    network_interface_id = aws_network_interface.etcd[count.index].id
  }

  root_block_device {
    encrypted   = true
    volume_type = "gp3"
    volume_size = 16
  }

  metadata_options {
    http_tokens = "required"
  }

  # Terraform would replace all three at once. `apply -replace` takes one.
  lifecycle {
    ignore_changes = [ami, user_data_base64, key_name]
  }
}

resource "aws_volume_attachment" "etcd" {
  count                          = 3
  device_name                    = "/dev/sdf"
  instance_id                    = aws_instance.etcd[count.index].id
  volume_id                      = aws_ebs_volume.etcd[count.index].id
  stop_instance_before_detaching = true
}
