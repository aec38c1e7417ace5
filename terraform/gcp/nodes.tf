locals {
  hosts = concat(var.hostname[*], [google_compute_address.front.address])

  cluster = {
    cloud_script     = file("${path.module}/cloud.sh")
    packages         = []
    etcd_addresses   = google_compute_address.etcd[*].address
    authority_secret = local.secrets.authority
  }

  esker = {
    binary_url    = one(concat(var.binary.url[*], [for object in google_storage_bucket_object.binary : "gs://${object.bucket}/${object.name}"]))
    binary_sha256 = lower(var.binary.sha256)
    bucket_url    = "gs://${google_storage_bucket.records.name}"
    token_secret  = local.secrets.tokens
    settings      = var.settings
  }

  machines = {
    bookie = { type = var.bookies.type, boot_script = module.bookie_boot.boot_script }
    broker = { type = var.brokers.type, boot_script = module.broker_boot.boot_script }
  }
}

module "bookie_boot" {
  source          = "../modules/node"
  role            = "bookie"
  cluster         = local.cluster
  esker           = local.esker
  disk            = "google-local-nvme-ssd-0"
  cloud_variables = { JOINED_PORT = local.joined_port }
}

module "broker_boot" {
  source          = "../modules/node"
  role            = "broker"
  cluster         = local.cluster
  esker           = local.esker
  front           = { hosts = local.hosts, certificate_secret = var.certificate_secret }
  cloud_variables = { JOINED_PORT = local.joined_port }
}

resource "google_compute_instance_template" "this" {
  for_each     = local.machines
  project      = var.project
  region       = var.region
  name_prefix  = "${var.name}-${each.key}-"
  machine_type = each.value.type
  metadata     = { startup-script = each.value.boot_script, enable-oslogin = "TRUE" }

  disk {
    boot         = true
    source_image = var.image
    disk_type    = "pd-balanced"
    disk_size_gb = 50
  }

  dynamic "disk" {
    for_each = each.key == "bookie" ? ["journal"] : []
    content {
      type         = "SCRATCH"
      disk_type    = "local-ssd"
      interface    = "NVME"
      disk_size_gb = 375
    }
  }

  network_interface {
    subnetwork = local.subnet.id
  }

  service_account {
    email  = google_service_account.this[each.key].email
    scopes = ["cloud-platform"]
  }

  lifecycle {
    create_before_destroy = true
  }
}

resource "google_compute_health_check" "joined" {
  project = var.project
  name    = "${var.name}-joined"

  tcp_health_check {
    port = local.joined_port
  }
}
