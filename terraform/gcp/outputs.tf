output "url" {
  description = "For clients, and for the console."
  value       = "https://${local.hosts[0]}:${local.front_ports.http}"
}

output "pulsar_url" {
  description = "For Pulsar's clients."
  value       = "pulsar+ssl://${local.hosts[0]}:${local.front_ports.pulsar}"
}

output "ca_certificate" {
  description = "What clients must trust, unless you gave a certificate_secret."
  value       = module.secrets.ca_certificate
}

output "bucket" {
  description = "Where the records lie."
  value       = local.esker.bucket_url
}

output "load_balancer" {
  description = "Point `hostname` at this."
  value       = google_compute_address.front.address
}

output "token_command" {
  description = "Prints an admin's token, for whoever may read the secret."
  value       = "gcloud secrets versions access ${local.secrets.tokens}/versions/latest | esker token create --auth-secret-file /dev/stdin --subject admin --admin --expires 30d"
}

output "identities" {
  description = "The brokers' and bookies' service accounts, which also need rights on a tenant's own bucket."
  value       = { for role in local.nodes : role => google_service_account.this[role].email }
}
