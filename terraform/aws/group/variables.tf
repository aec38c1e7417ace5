variable "name" {
  description = "Of the group and its machines."
  type        = string
}

variable "machine" {
  description = "What brokers and bookies share."
  type = object({
    image             = string
    root_device       = string
    key_name          = string
    security_group_id = string
    subnet_ids        = list(string)
  })
}

variable "instance_type" {
  description = "Of each machine."
  type        = string
}

variable "profile_arn" {
  description = "Their identity."
  type        = string
}

variable "boot_script" {
  description = "A change of it replaces the machines."
  type        = string
}

variable "size" {
  description = "How many machines."
  type        = object({ min = number, max = number })
}

variable "target_group_arns" {
  description = "Where the load balancer finds them."
  type        = list(string)
  default     = []
}
