variable "project" {
  description = "The project's id. It needs the Compute Engine, IAM and Secret Manager APIs."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]$", var.project))
    error_message = "project must be a project's id, not its name or number."
  }
}

variable "region" {
  description = "Such as europe-west1."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[a-z]+-[a-z]+[0-9]+$", var.region))
    error_message = "region must be a region such as europe-west1, not a zone."
  }
}

variable "binary" {
  description = "A release archive or the bare Linux binary: its https `url` or its local `file`, and its `sha256`."
  type        = object({ url = optional(string), file = optional(string), sha256 = string })
  nullable    = false

  validation {
    condition     = (var.binary.url == null) != (var.binary.file == null)
    error_message = "Give either binary.url or binary.file."
  }
  validation {
    condition     = var.binary.url == null || can(regex("^https://[!-~]+$", var.binary.url))
    error_message = "binary.url must begin with https:// and have no spaces."
  }
  validation {
    condition     = can(regex("^[0-9a-fA-F]{64}$", var.binary.sha256))
    error_message = "binary.sha256 must be the 64 hex digits that sha256sum prints."
  }
  validation {
    condition     = var.binary.file == null || try(filesha256(var.binary.file) == lower(var.binary.sha256), false)
    error_message = "binary.file is missing, or has another hash than binary.sha256."
  }
}

variable "name" {
  description = "Begins the name of every resource."
  type        = string
  default     = "esker"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,18}[a-z0-9]$", var.name))
    error_message = "name must be 2 to 20 lower-case letters, digits and inner hyphens, and begin with a letter."
  }
}

variable "network_cidr" {
  description = "The addresses of a new network."
  type        = string
  default     = "10.42.0.0/16"
  nullable    = false

  validation {
    condition     = can(cidrnetmask(var.network_cidr)) && can(regex("/(1[6-9]|2[0-2])$", var.network_cidr))
    error_message = "network_cidr must be an IPv4 range from /16 to /22."
  }
}

variable "public" {
  description = "Whether the load balancer has a public address. The nodes never do."
  type        = bool
  default     = false
  nullable    = false
}

variable "client_cidrs" {
  description = "Who may reach the load balancer, besides the network itself."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for cidr in var.client_cidrs : can(cidrnetmask(cidr))])
    error_message = "Each of client_cidrs must be an IPv4 range, such as 203.0.113.7/32."
  }
  validation {
    condition     = !var.public || length(var.client_cidrs) > 0
    error_message = "A public load balancer needs client_cidrs; 0.0.0.0/0 is everyone."
  }
}

variable "hostname" {
  description = "A name of yours that you point at the load balancer. It goes into the URL and the brokers' certificates."
  type        = string
  default     = null

  validation {
    condition     = var.hostname == null || can(regex("^([a-zA-Z0-9-]+\\.)+[a-zA-Z][a-zA-Z0-9-]*$", var.hostname))
    error_message = "hostname must be a DNS name alone, such as esker.example.com."
  }
}

variable "settings" {
  description = "Further keys for every broker's and bookie's config file, such as { segment-age = \"30s\" }."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for key in keys(var.settings) : can(regex("^[a-z][a-z-]*$", key))])
    error_message = "The keys of settings are flags of `esker serve`, in lower case with hyphens, such as segment-age."
  }
  validation {
    condition = !anytrue([for key in keys(var.settings) : can(regex(
      "^(roles|zone|advertise|data-dir|bucket|metadata|insecure|auth-secret-file|tls-cert|tls-key|(internal|etcd|pulsar)-.*|listen)$", key
    ))])
    error_message = "The module itself sets addresses, roles, the bucket, TLS and the token secret."
  }
}

variable "certificate_secret" {
  description = "projects/PROJECT/secrets/NAME, with a certificate chain and key for `hostname` in PEM. Without it, the cluster's own authority signs."
  type        = string
  default     = null

  validation {
    condition     = var.certificate_secret == null || (var.hostname != null && can(regex("^projects/[\\w-]+/secrets/[\\w-]+$", var.certificate_secret)))
    error_message = "certificate_secret must be projects/PROJECT/secrets/NAME, and needs hostname."
  }
}

variable "network" {
  description = "An existing network: the name of a subnetwork in this project and region, with Private Google Access and a way out."
  type        = object({ subnetwork = string })
  default     = null

  validation {
    condition     = var.network == null || can(regex("^[a-z][a-z0-9-]*$", var.network.subnetwork))
    error_message = "network.subnetwork must be a subnetwork's name alone."
  }
}

variable "zones" {
  description = "Three zones of the region; by default its first three."
  type        = list(string)
  default     = null

  validation {
    condition     = var.zones == null || try(length(var.zones) == 3 && length(distinct([for zone in var.zones : zone if startswith(zone, "${var.region}-")])) == 3, false)
    error_message = "zones must be three different zones of the region."
  }
}

variable "bookies" {
  description = "How many, and their machine type, which must allow a single local SSD."
  type        = object({ count = optional(number, 3), type = optional(string, "n2-standard-8") })
  default     = {}
  nullable    = false

  validation {
    condition     = var.bookies.count >= 3 && var.bookies.count % 3 == 0
    error_message = "bookies.count must be 3, 6, 9 and so on: the same in each zone."
  }
}

variable "brokers" {
  description = "The range within which their number follows their CPU load, and their machine type."
  type        = object({ min = optional(number, 3), max = optional(number, 9), type = optional(string, "n2-standard-4") })
  default     = {}
  nullable    = false

  validation {
    condition     = var.brokers.min >= 3 && var.brokers.max >= var.brokers.min && var.brokers.min % 3 + var.brokers.max % 3 == 0
    error_message = "brokers.min and brokers.max must be 3, 6, 9 and so on, and max no less than min."
  }
}

variable "etcd_type" {
  description = "The machine type of the three etcd members. A change reaches a member when it is replaced."
  type        = string
  default     = "e2-standard-2"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9]+(-[a-z0-9]+)+$", var.etcd_type))
    error_message = "etcd_type must be a machine type, such as e2-standard-2."
  }
}

variable "image" {
  description = "A Debian 12 image with gcloud. By default each new machine gets Google's newest."
  type        = string
  default     = "projects/debian-cloud/global/images/family/debian-12"
  nullable    = false

  validation {
    condition     = can(regex("^projects/[^/]+/global/images/.+$", var.image))
    error_message = "image must be projects/PROJECT/global/images/NAME."
  }
}
