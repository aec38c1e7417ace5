# Google encrypts every bucket. `destroy` fails at this one while it holds anything.
resource "google_storage_bucket" "records" {
  project                     = var.project
  name                        = "${var.project}-${var.name}"
  location                    = var.region
  force_destroy               = false
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"

  # Otherwise expired and erased records would stay, and be paid for, another week.
  soft_delete_policy {
    retention_duration_seconds = 0
  }

  lifecycle_rule {
    action {
      type = "AbortIncompleteMultipartUpload"
    }
    condition {
      age = 1
    }
  }
}

# Apart from the records, so that no node can change what the next one runs.
resource "google_storage_bucket" "binary" {
  count                       = var.binary.file == null ? 0 : 1
  project                     = var.project
  name                        = "${var.project}-${var.name}-binary"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
}

resource "google_storage_bucket_object" "binary" {
  count  = length(google_storage_bucket.binary)
  bucket = google_storage_bucket.binary[0].name
  name   = lower(var.binary.sha256)
  source = var.binary.file
}
