# `destroy` fails at this bucket while it holds anything, and leaves it private.
resource "aws_s3_bucket" "records" {
  bucket_prefix = "${var.name}-"
  force_destroy = false
}

resource "aws_s3_bucket_public_access_block" "records" {
  bucket                  = aws_s3_bucket.records.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
  skip_destroy            = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "records" {
  bucket = aws_s3_bucket.records.id

  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm = "AES256"
    }
  }
}

resource "aws_s3_bucket_lifecycle_configuration" "records" {
  bucket = aws_s3_bucket.records.id

  rule {
    id     = "abandoned-uploads"
    status = "Enabled"
    filter {}

    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

resource "aws_s3_bucket_policy" "records" {
  bucket     = aws_s3_bucket.records.id
  depends_on = [aws_s3_bucket_public_access_block.records]
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = [aws_s3_bucket.records.arn, "${aws_s3_bucket.records.arn}/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false" } }
    }]
  })
}

# Apart from the records, so that no node can change what the next one runs.
resource "aws_s3_bucket" "binary" {
  count         = var.binary.file == null ? 0 : 1
  bucket_prefix = "${var.name}-binary-"
}

resource "aws_s3_object" "binary" {
  count  = length(aws_s3_bucket.binary)
  bucket = aws_s3_bucket.binary[0].id
  key    = lower(var.binary.sha256)
  source = var.binary.file
}
