terraform {
  required_version = ">= 1.9"
  required_providers {
    google = { source = "hashicorp/google", version = "~> 7.33" }
  }
}

provider "google" {}

variable "project" {
  description = "The project's id."
  type        = string
}

variable "region" {
  description = "Such as europe-west1."
  type        = string
}

variable "archive" {
  description = "The file that deploy/build-archive made."
  type        = string
}

variable "client_cidr" {
  description = "Where you connect from, such as 203.0.113.7/32."
  type        = string
}

module "esker" {
  source       = "../"
  project      = var.project
  region       = var.region
  binary       = { file = var.archive, sha256 = filesha256(var.archive) }
  public       = true
  client_cidrs = [var.client_cidr]
}

output "url" {
  description = "For clients, and for the console."
  value       = module.esker.url
}

output "ca_certificate" {
  description = "What clients must trust."
  value       = module.esker.ca_certificate
}

output "token_command" {
  description = "Prints the first token."
  value       = module.esker.token_command
}
