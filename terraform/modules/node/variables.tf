variable "role" {
  description = "broker, bookie or etcd."
  type        = string
}

variable "cluster" {
  description = "What all nodes share. Secrets are given by their names in the cloud's store."
  type = object({
    cloud_script     = string
    packages         = list(string)
    etcd_addresses   = list(string)
    authority_secret = string
  })
}

variable "esker" {
  description = "For a broker or a bookie."
  default     = null
  type = object({
    binary_url    = string
    binary_sha256 = string
    bucket_url    = string
    token_secret  = string
    settings      = map(string)
  })
}

variable "front" {
  description = "For a broker: the names under which clients reach it, the first for choice, and a secret with a certificate for them."
  default     = null
  type        = object({ hosts = list(string), certificate_secret = string })
}

variable "etcd_member" {
  description = "For etcd: its place among the addresses."
  type        = number
  default     = null
}

variable "disk" {
  description = "A pattern for its data disk's name in /dev/disk/by-id. A broker has none."
  type        = string
  default     = ""
}

variable "cloud_variables" {
  description = "For the cloud's script."
  type        = map(string)
  default     = {}
}
