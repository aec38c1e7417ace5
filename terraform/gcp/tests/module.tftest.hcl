mock_provider "google" {
  mock_data "google_compute_zones" { defaults = { names = ["europe-west1-b", "europe-west1-c", "europe-west1-d"] } }
  mock_data "google_compute_subnetwork" { defaults = { ip_cidr_range = "10.7.0.0/16", private_ip_google_access = true } }
}

variables {
  project = "esker-test"
  region  = "europe-west1"
  binary  = { url = "https://releases.esker.test/esker.tar.gz", sha256 = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef" }
}

run "the_defaults_are_private_and_hold_no_secret_in_a_boot_script" {
  assert {
    condition     = length(distinct(google_compute_disk.etcd[*].zone)) == 3
    error_message = "There are not three zones."
  }
  assert {
    condition     = google_compute_forwarding_rule.front.load_balancing_scheme == "INTERNAL" && google_compute_firewall.from_ranges["clients"].source_ranges == toset([var.network_cidr])
    error_message = "It can be reached from outside."
  }
  assert {
    condition     = !google_storage_bucket.records.force_destroy && google_storage_bucket.records.public_access_prevention == "enforced" && google_compute_subnetwork.new[0].private_ip_google_access
    error_message = "The bucket can be emptied or published, or has no private route."
  }
  assert {
    condition = !anytrue([for script in [module.broker_boot.boot_script, module.bookie_boot.boot_script, module.etcd_boot[0].boot_script] :
      strcontains(script, nonsensitive(module.secrets.values.tokens)) || strcontains(script, "PRIVATE KEY")
    ])
    error_message = "A boot script holds a secret."
  }
  assert {
    condition     = [for it in local.secret_readers : it.secret if it.role == "etcd"] == [local.secrets.authority] && !contains(keys(google_storage_bucket_iam_member.records), "etcd")
    error_message = "etcd has more rights than it needs."
  }
  assert {
    condition     = [for role in ["bookie", "broker"] : contains(google_compute_instance_template.this[role].disk[*].disk_type, "local-ssd")] == [true, false]
    error_message = "The wrong machines have a local disk."
  }
}

run "a_public_name_gets_its_certificate_on_the_brokers_alone" {
  variables {
    public             = true
    client_cidrs       = ["203.0.113.7/32"]
    hostname           = "esker.example.com"
    certificate_secret = "projects/esker-test/secrets/own"
  }
  assert {
    condition     = output.url == "https://esker.example.com:8443" && google_compute_forwarding_rule.front.load_balancing_scheme == "EXTERNAL"
    error_message = "The URL is not the public name."
  }
  assert {
    condition     = [for it in local.secret_readers : it.role if it.secret == var.certificate_secret] == ["broker"]
    error_message = "The wrong roles may read the certificate."
  }
}

run "an_existing_network_is_left_as_it_is" {
  variables {
    network = { subnetwork = "own" }
  }
  assert {
    condition     = length(google_compute_network.new) + length(google_compute_router_nat.new) == 0 && local.subnet.cidr == "10.7.0.0/16"
    error_message = "Parts of a network were made."
  }
}

run "wrong_variables_are_refused" {
  command = plan
  variables {
    project  = "My Project"
    binary   = { sha256 = "abc" }
    public   = true
    hostname = "https://esker.example.com"
    settings = { Segment_Age = "1s" }
    zones    = ["us-central1-a", "us-central1-b", "us-central1-c"]
    bookies  = { count = 4 }
    brokers  = { min = 2 }
    network  = { subnetwork = "projects/p/regions/r/subnetworks/s" }
  }
  expect_failures = [var.project, var.binary, var.client_cidrs, var.hostname, var.settings, var.zones, var.bookies, var.brokers, var.network]
}
