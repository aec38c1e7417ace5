# A member is its address and its disk, and both outlive the machine.

resource "google_compute_address" "etcd" {
  count        = 3
  project      = var.project
  region       = var.region
  name         = "${var.name}-etcd-${count.index}"
  address_type = "INTERNAL"
  subnetwork   = local.subnet.id
}

resource "google_compute_disk" "etcd" {
  count   = 3
  project = var.project
  zone    = local.zones[count.index]
  name    = "${var.name}-etcd-${count.index}-data"
  type    = "pd-ssd"
  size    = 20
}

module "etcd_boot" {
  count       = 3
  source      = "../modules/node"
  role        = "etcd"
  cluster     = local.cluster
  etcd_member = count.index
  disk        = "google-etcd"
}

resource "google_compute_instance" "etcd" {
  count        = 3
  project      = var.project
  zone         = local.zones[count.index]
  name         = "${var.name}-etcd-${count.index}"
  machine_type = var.etcd_type
  metadata     = { startup-script = module.etcd_boot[count.index].boot_script, enable-oslogin = "TRUE" }
  depends_on   = [google_compute_router_nat.new, google_secret_manager_secret_iam_member.this]

  boot_disk {
    initialize_params {
      image = var.image
      type  = "pd-balanced"
    }
  }

  attached_disk {
    source      = google_compute_disk.etcd[count.index].id
    device_name = "etcd"
  }

  network_interface {
    subnetwork = local.subnet.id
    network_ip = google_compute_address.etcd[count.index].address
  }

  service_account {
    email  = google_service_account.this["etcd"].email
    scopes = ["cloud-platform"]
  }

  # Terraform would replace or restart all three at once. `apply -replace` takes one.
  lifecycle {
    ignore_changes = [boot_disk, machine_type]
  }
}
