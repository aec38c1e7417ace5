# Renders the script that turns a fresh Debian machine into a node. It holds no secret, and is the same on each cloud.

terraform {
  required_version = ">= 1.9"
}

locals {
  node_pem      = "/etc/esker/secrets/node.pem"
  authority_pem = "/etc/esker/secrets/authority.pem"
  front_pem     = try(var.front.certificate_secret, null) == null ? local.node_pem : "/etc/esker/secrets/front.pem"
  host          = try(var.front.hosts[0], null)

  esker_config = var.esker == null ? {} : merge(var.esker.settings, {
    roles             = var.role
    data-dir          = "/var/lib/esker"
    bucket            = var.esker.bucket_url
    metadata          = "etcd://${join(",", formatlist("%s:2379", var.cluster.etcd_addresses))}"
    listen            = "0.0.0.0:8443"
    internal-listen   = "0.0.0.0:7070"
    auth-secret-file  = "/etc/esker/secrets/tokens"
    tls-cert          = local.front_pem
    tls-key           = local.front_pem
    internal-tls-cert = local.node_pem
    internal-tls-key  = local.node_pem
    internal-tls-ca   = local.authority_pem
    etcd-cert         = local.node_pem
    etcd-key          = local.node_pem
    etcd-ca           = local.authority_pem
    }, var.front == null ? {} : {
    pulsar-listen = "0.0.0.0:6651"
    pulsar-url    = "pulsar+ssl://${local.host}:6651"
  })

  etcd_address = try(var.cluster.etcd_addresses[var.etcd_member], "")
  etcd_tls = {
    cert-file        = local.node_pem
    key-file         = local.node_pem
    trusted-ca-file  = local.authority_pem
    client-cert-auth = true
  }
  etcd_config = {
    name                        = "etcd-${coalesce(var.etcd_member, 0)}"
    data-dir                    = "/var/lib/etcd/data"
    listen-client-urls          = "https://${local.etcd_address}:2379"
    advertise-client-urls       = "https://${local.etcd_address}:2379"
    listen-peer-urls            = "https://${local.etcd_address}:2380"
    initial-advertise-peer-urls = "https://${local.etcd_address}:2380"
    initial-cluster             = join(",", [for i, address in var.cluster.etcd_addresses : "etcd-${i}=https://${address}:2380"])
    auto-compaction-mode        = "periodic"
    auto-compaction-retention   = "1h"
    client-transport-security   = local.etcd_tls
    peer-transport-security     = local.etcd_tls
    # Esker speaks to the gateway, which is off by default when etcd reads a file.
    enable-grpc-gateway = true
  }

  variables = merge(var.cloud_variables, {
    ROLE               = var.role
    DISK               = var.disk
    PACKAGES           = join(" ", var.cluster.packages)
    AUTHORITY_SECRET   = var.cluster.authority_secret
    TOKEN_SECRET       = try(var.esker.token_secret, "")
    BINARY_URL         = try(var.esker.binary_url, "")
    BINARY_SHA256      = try(var.esker.binary_sha256, "")
    HOSTS              = try(join(" ", var.front.hosts), "")
    CERTIFICATE_SECRET = try(coalesce(var.front.certificate_secret), "")
  })

  units = concat(
    ["esker-prepare.service", "esker-renew.service", "esker-renew.timer"],
    var.role == "etcd" ? ["esker-etcd.service"] : ["esker-attend.service"],
    var.role == "bookie" ? ["esker-drain.service"] : [],
  )

  files = merge(
    { for unit in local.units : "/etc/systemd/system/${unit}" => file("${path.module}/files/${unit}") },
    {
      "/usr/local/bin/esker-node" = file("${path.module}/files/esker-node")
      "/etc/esker/cloud.sh"       = var.cluster.cloud_script
      "/etc/esker/node.sh"        = join("", [for name, value in local.variables : "${name}='${replace(value, "'", "'\\''")}'\n"])
    },
    var.role == "etcd" ? { "/etc/esker/etcd.yaml" = yamlencode(local.etcd_config) } : {
      "/etc/esker/esker.toml"                     = join("", [for key, value in local.esker_config : "${key} = ${jsonencode(value)}\n"])
      "/etc/systemd/system/esker.service"         = file("${path.module}/../../../deploy/systemd/esker.service")
    },
  )
}

output "boot_script" {
  description = "Run as root on the first boot. Running it again is harmless."
  value       = templatefile("${path.module}/files/boot.sh.tftpl", { files = local.files })
}
