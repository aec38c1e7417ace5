# One zone's machines of one role, replaced one at a time: the new one joins, and only then the old one leaves.

variable "zone" {
  description = "Where they run."
  type        = string
}

variable "group" {
  description = "What the zones share. It has a fixed size, or a range within which it follows the CPU load."
  type = object({
    project      = string
    name         = string
    template     = string
    health_check = string
    size         = number
    range        = object({ min = number, max = number })
  })
}

resource "google_compute_instance_group_manager" "this" {
  project                   = var.group.project
  zone                      = var.zone
  name                      = var.group.name
  base_instance_name        = var.group.name
  target_size               = var.group.size
  wait_for_instances        = true
  wait_for_instances_status = "UPDATED"

  version {
    instance_template = var.group.template
  }

  update_policy {
    type                  = "PROACTIVE"
    minimal_action        = "REPLACE"
    max_surge_fixed       = 1
    max_unavailable_fixed = 0
  }

  auto_healing_policies {
    health_check      = var.group.health_check
    initial_delay_sec = 900
  }

  # Bookies are not repaired. If the check failed everywhere at once, that would wipe every copy of the journal.
  instance_lifecycle_policy {
    default_action_on_failure = var.group.size == null ? "REPAIR" : "DO_NOTHING"
  }

  timeouts {
    create = "30m"
    update = "2h"
  }
}

resource "google_compute_autoscaler" "this" {
  count   = var.group.range == null ? 0 : 1
  project = var.group.project
  zone    = var.zone
  name    = var.group.name
  target  = google_compute_instance_group_manager.this.id

  autoscaling_policy {
    min_replicas    = var.group.range.min
    max_replicas    = var.group.range.max
    cooldown_period = 180

    cpu_utilization {
      target = 0.6
    }
  }
}

output "instance_group" {
  description = "For the load balancer."
  value       = google_compute_instance_group_manager.this.instance_group
}
