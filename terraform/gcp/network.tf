data "google_compute_zones" "all" {
  project = var.project
  region  = var.region
}

data "google_compute_subnetwork" "given" {
  count   = 1 - local.new_network
  project = var.project
  region  = var.region
  name    = var.network.subnetwork

  lifecycle {
    postcondition {
      condition     = self.private_ip_google_access
      error_message = "Turn on Private Google Access for network.subnetwork: it is the private route to the bucket."
    }
  }
}

# Chosen once, so that a new zone in the region does not move the cluster.
resource "terraform_data" "zones" {
  input = slice(data.google_compute_zones.all.names, 0, 3)

  lifecycle {
    ignore_changes = [input]
  }
}

locals {
  new_network = var.network == null ? 1 : 0
  zones       = var.zones == null ? terraform_data.zones.output : var.zones
  subnet = one(concat(
    [for it in google_compute_subnetwork.new : { id = it.self_link, network = it.network, cidr = it.ip_cidr_range }],
    [for it in data.google_compute_subnetwork.given : { id = it.self_link, network = it.network, cidr = it.ip_cidr_range }],
  ))
}

resource "google_compute_network" "new" {
  count                   = local.new_network
  project                 = var.project
  name                    = var.name
  auto_create_subnetworks = false
}

resource "google_compute_subnetwork" "new" {
  count                    = local.new_network
  project                  = var.project
  region                   = var.region
  name                     = var.name
  network                  = google_compute_network.new[0].self_link
  ip_cidr_range            = var.network_cidr
  private_ip_google_access = true
}

resource "google_compute_router" "new" {
  count   = local.new_network
  project = var.project
  region  = var.region
  name    = var.name
  network = local.subnet.network
}

resource "google_compute_router_nat" "new" {
  count                              = local.new_network
  project                            = var.project
  region                             = var.region
  name                               = var.name
  router                             = google_compute_router.new[0].name
  nat_ip_allocate_option             = "AUTO_ONLY"
  source_subnetwork_ip_ranges_to_nat = "ALL_SUBNETWORKS_ALL_IP_RANGES"
}
