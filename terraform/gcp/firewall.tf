locals {
  front_ports = { http = 8443, pulsar = 6651 }
  # A node opens it once it has joined its cluster.
  joined_port = 7071
  nodes       = ["broker", "bookie"]

  # Google's own ranges: health checks, and SSH through its Identity-Aware Proxy.
  health_checks = ["35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22"]
  ssh_proxy     = ["35.235.240.0/20"]

  between_roles = {
    nodes     = { from = local.nodes, to = local.nodes, port = 7070 }
    etcd      = { from = local.nodes, to = ["etcd"], port = 2379 }
    etcd-peer = { from = ["etcd"], to = ["etcd"], port = 2380 }
  }

  from_ranges = {
    clients = { from = concat([local.subnet.cidr], var.client_cidrs), to = ["broker"], ports = values(local.front_ports) }
    metrics = { from = [local.subnet.cidr], to = ["bookie"], ports = [local.front_ports.http] }
    health  = { from = local.health_checks, to = local.nodes, ports = [local.front_ports.http, local.joined_port] }
    ssh     = { from = local.ssh_proxy, to = concat(local.nodes, ["etcd"]), ports = [22] }
  }
}

resource "google_compute_firewall" "between_roles" {
  for_each                = local.between_roles
  project                 = var.project
  name                    = "${var.name}-${each.key}"
  network                 = local.subnet.network
  source_service_accounts = [for role in each.value.from : google_service_account.this[role].email]
  target_service_accounts = [for role in each.value.to : google_service_account.this[role].email]

  allow {
    protocol = "tcp"
    ports    = [each.value.port]
  }
}

resource "google_compute_firewall" "from_ranges" {
  for_each                = local.from_ranges
  project                 = var.project
  name                    = "${var.name}-${each.key}"
  network                 = local.subnet.network
  source_ranges           = each.value.from
  target_service_accounts = [for role in each.value.to : google_service_account.this[role].email]

  allow {
    protocol = "tcp"
    ports    = each.value.ports
  }
}
