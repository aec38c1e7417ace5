# A regional group replaces a machine in each zone at once. So each zone has its own, and each waits for the one before.

locals {
  group = { for role in local.nodes : role => {
    project      = var.project
    name         = "${var.name}-${role}"
    template     = google_compute_instance_template.this[role].self_link_unique
    health_check = google_compute_health_check.joined.id
    size         = role == "bookie" ? var.bookies.count / 3 : null
    range        = role == "broker" ? { min = var.brokers.min / 3, max = var.brokers.max / 3 } : null
  } }

  broker_groups = [module.brokers_0, module.brokers_1, module.brokers_2]
}

module "bookies_0" {
  source = "./group"
  group  = local.group.bookie
  zone   = local.zones[0]
  depends_on = [
    google_compute_instance.etcd,
    google_compute_firewall.between_roles,
    google_compute_firewall.from_ranges,
    google_storage_bucket_iam_member.records,
    google_storage_bucket_iam_member.binary,
  ]
}

module "bookies_1" {
  source     = "./group"
  group      = local.group.bookie
  zone       = local.zones[1]
  depends_on = [module.bookies_0]
}

module "bookies_2" {
  source     = "./group"
  group      = local.group.bookie
  zone       = local.zones[2]
  depends_on = [module.bookies_1]
}

module "brokers_0" {
  source     = "./group"
  group      = local.group.broker
  zone       = local.zones[0]
  depends_on = [module.bookies_2]
}

module "brokers_1" {
  source     = "./group"
  group      = local.group.broker
  zone       = local.zones[1]
  depends_on = [module.brokers_0]
}

module "brokers_2" {
  source     = "./group"
  group      = local.group.broker
  zone       = local.zones[2]
  depends_on = [module.brokers_1]
}
