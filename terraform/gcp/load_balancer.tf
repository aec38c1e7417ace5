# It passes TCP through, so TLS ends at the brokers and client certificates reach them.

locals {
  scheme = var.public ? "EXTERNAL" : "INTERNAL"
}

resource "google_compute_address" "front" {
  project      = var.project
  region       = var.region
  name         = var.name
  address_type = local.scheme
  subnetwork   = var.public ? null : local.subnet.id
}

resource "google_compute_region_health_check" "ready" {
  project = var.project
  region  = var.region
  name    = "${var.name}-ready"

  https_health_check {
    port         = local.front_ports.http
    request_path = "/readyz"
  }
}

resource "google_compute_region_backend_service" "brokers" {
  project                         = var.project
  region                          = var.region
  name                            = var.name
  protocol                        = "TCP"
  load_balancing_scheme           = local.scheme
  health_checks                   = [google_compute_region_health_check.ready.id]
  connection_draining_timeout_sec = 30

  dynamic "backend" {
    for_each = local.broker_groups
    content {
      group          = backend.value.instance_group
      balancing_mode = "CONNECTION"
    }
  }
}

resource "google_compute_forwarding_rule" "front" {
  project               = var.project
  region                = var.region
  name                  = var.name
  load_balancing_scheme = local.scheme
  ip_address            = google_compute_address.front.address
  ports                 = values(local.front_ports)
  backend_service       = google_compute_region_backend_service.brokers.id
  subnetwork            = var.public ? null : local.subnet.id
}
