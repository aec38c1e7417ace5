# Machines that are replaced one at a time: the new one joins, and only then the old one leaves.

resource "aws_launch_template" "this" {
  name_prefix            = "${var.name}-"
  image_id               = var.machine.image
  instance_type          = var.instance_type
  key_name               = var.machine.key_name
  vpc_security_group_ids = [var.machine.security_group_id]
  user_data              = base64gzip(var.boot_script)

  iam_instance_profile {
    arn = var.profile_arn
  }

  metadata_options {
    http_tokens = "required"
  }

  block_device_mappings {
    device_name = var.machine.root_device

    ebs {
      volume_type = "gp3"
      volume_size = 50
      encrypted   = true
    }
  }
}

resource "aws_autoscaling_group" "this" {
  name                      = var.name
  min_size                  = var.size.min
  max_size                  = var.size.max
  vpc_zone_identifier       = var.machine.subnet_ids
  target_group_arns         = var.target_group_arns
  default_instance_warmup   = 60
  wait_for_capacity_timeout = "20m"
  # Only a dead machine is replaced. An outage of etcd fails every check of Esker at once, and must cost no disk.
  health_check_type = "EC2"
  # The last bookies can never drain, so `destroy` does not wait for the hooks.
  force_delete = true

  launch_template {
    id      = aws_launch_template.this.id
    version = aws_launch_template.this.latest_version
  }

  # With both at 100, the group grows by one machine before it lets one go.
  instance_maintenance_policy {
    min_healthy_percentage = 100
    max_healthy_percentage = 100
  }

  instance_refresh {
    strategy = "Rolling"

    preferences {
      min_healthy_percentage = 100
      max_healthy_percentage = 100
      skip_matching          = true
    }
  }

  # The node answers both hooks, and prolongs them while it waits.
  initial_lifecycle_hook {
    name                 = "join"
    lifecycle_transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
    heartbeat_timeout    = 900
    default_result       = "ABANDON"
  }

  initial_lifecycle_hook {
    name                 = "leave"
    lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
    heartbeat_timeout    = 900
    default_result       = "CONTINUE"
  }

  tag {
    key                 = "Name"
    value               = var.name
    propagate_at_launch = true
  }
}

output "name" {
  description = "Of the group."
  value       = aws_autoscaling_group.this.name
}
