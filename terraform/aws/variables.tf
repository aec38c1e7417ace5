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
  description = "The ARN of a secret with a certificate chain and key for `hostname`, in PEM. Without it, the cluster's own authority signs."
  type        = string
  default     = null

  validation {
    condition     = var.certificate_secret == null || (var.hostname != null && can(regex("^arn:[a-z-]+:secretsmanager:[!-~]+$", var.certificate_secret)))
    error_message = "certificate_secret must be a secret's ARN, and needs hostname."
  }
}

variable "network" {
  description = "An existing network: private subnets in three zones with a way out, their route tables unless those have an S3 endpoint, and public subnets for a public load balancer."
  default     = null
  type = object({
    subnet_ids        = list(string)
    route_table_ids   = optional(list(string), [])
    public_subnet_ids = optional(list(string), [])
  })

  validation {
    condition     = try(length(var.network.subnet_ids), 3) == 3
    error_message = "network.subnet_ids must have three subnets."
  }
  validation {
    condition     = !var.public || try(length(var.network.public_subnet_ids), 3) == 3
    error_message = "A public load balancer needs three network.public_subnet_ids."
  }
}

variable "bookies" {
  description = "How many, and their instance type, which must have local NVMe."
  type        = object({ count = optional(number, 3), type = optional(string, "i4i.xlarge") })
  default     = {}
  nullable    = false

  validation {
    condition     = var.bookies.count >= 3 && var.bookies.count % 3 == 0
    error_message = "bookies.count must be 3, 6, 9 and so on: the same in each zone."
  }
}

variable "brokers" {
  description = "The range within which their number follows their CPU load, and their instance type."
  type        = object({ min = optional(number, 3), max = optional(number, 9), type = optional(string, "m6i.xlarge") })
  default     = {}
  nullable    = false

  validation {
    condition     = var.brokers.min >= 2 && var.brokers.max >= var.brokers.min && var.brokers.min % 1 + var.brokers.max % 1 == 0
    error_message = "brokers.min must be a whole number from 2, and brokers.max no less."
  }
}

variable "etcd_type" {
  description = "The instance type of the three etcd members. Changing it restarts all three at once."
  type        = string
  default     = "m6i.large"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9-]+\\.[a-z0-9-]+$", var.etcd_type))
    error_message = "etcd_type must be an instance type, such as m6i.large."
  }
}

variable "image" {
  description = "A Debian 12 AMI. By default Debian's newest for x86-64, so that an apply also brings its updates."
  type        = string
  default     = null

  validation {
    condition     = var.image == null || can(regex("^ami-[0-9a-f]+$", var.image))
    error_message = "image must be an AMI's id."
  }
}

variable "key_name" {
  description = "An EC2 key pair, for SSH as `admin` from within the network. Without one, that port is closed."
  type        = string
  default     = null

  validation {
    condition     = var.key_name != ""
    error_message = "key_name must name a key pair, or be null."
  }
}
