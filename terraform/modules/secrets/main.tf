# What a cluster keeps in its cloud's secret store.

terraform {
  required_version = ">= 1.9"
  required_providers {
    random = { source = "hashicorp/random", version = "~> 3.6" }
    tls    = { source = "hashicorp/tls", version = "~> 4.0" }
  }
}

variable "name" {
  description = "The cluster's name."
  type        = string
}

resource "random_password" "tokens" {
  length  = 48
  special = false
}

resource "tls_private_key" "authority" {
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_self_signed_cert" "authority" {
  private_key_pem       = tls_private_key.authority.private_key_pem
  is_ca_certificate     = true
  set_subject_key_id    = true
  allowed_uses          = ["cert_signing", "crl_signing"]
  validity_period_hours = 30 * 365 * 24

  subject {
    common_name = "${var.name} authority"
  }
}

output "values" {
  description = "The secret that signs tokens, and the authority with whose key each node makes its certificate."
  sensitive   = true
  value = {
    tokens    = random_password.tokens.result
    authority = "${tls_self_signed_cert.authority.cert_pem}${tls_private_key.authority.private_key_pem}"
  }
}

output "ca_certificate" {
  description = "The authority's certificate, in PEM."
  value       = tls_self_signed_cert.authority.cert_pem
}
