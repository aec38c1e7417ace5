module "secrets" {
  source = "../modules/secrets"
  name   = var.name
}

resource "google_secret_manager_secret" "this" {
  for_each  = toset(["tokens", "authority"])
  project   = var.project
  secret_id = "${var.name}-${each.key}"

  replication {
    auto {}
  }
}

resource "google_secret_manager_secret_version" "this" {
  for_each    = google_secret_manager_secret.this
  secret      = each.value.id
  secret_data = module.secrets.values[each.key]
}

locals {
  secrets = { for name, secret in google_secret_manager_secret.this : name => "projects/${var.project}/secrets/${secret.secret_id}" }

  secret_readers = merge(
    { for pair in setproduct(local.nodes, keys(local.secrets)) : join(" ", pair) => { role = pair[0], secret = local.secrets[pair[1]] } },
    { "etcd authority" = { role = "etcd", secret = local.secrets.authority } },
    { for secret in var.certificate_secret[*] : "broker certificate" => { role = "broker", secret = secret } },
  )
}

resource "google_service_account" "this" {
  for_each   = toset(["broker", "bookie", "etcd"])
  project    = var.project
  account_id = "${var.name}-${each.key}"
}

resource "google_secret_manager_secret_iam_member" "this" {
  for_each   = local.secret_readers
  secret_id  = each.value.secret
  role       = "roles/secretmanager.secretAccessor"
  member     = "serviceAccount:${google_service_account.this[each.value.role].email}"
  depends_on = [google_secret_manager_secret_version.this]
}

resource "google_storage_bucket_iam_member" "records" {
  for_each = toset(local.nodes)
  bucket   = google_storage_bucket.records.name
  role     = "roles/storage.objectUser"
  member   = "serviceAccount:${google_service_account.this[each.key].email}"
}

resource "google_storage_bucket_iam_member" "binary" {
  for_each = toset(var.binary.file == null ? [] : local.nodes)
  bucket   = google_storage_bucket.binary[0].name
  role     = "roles/storage.objectViewer"
  member   = "serviceAccount:${google_service_account.this[each.key].email}"
}
