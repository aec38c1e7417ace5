# A new network has a private and a public subnet, and a NAT gateway, in each zone.

data "aws_region" "this" {}

data "aws_availability_zones" "all" {
  count = local.new_network
  state = "available"

  filter {
    name   = "opt-in-status"
    values = ["opt-in-not-required"]
  }

  lifecycle {
    postcondition {
      condition     = length(self.names) >= 3
      error_message = "This region offers fewer than three zones."
    }
  }
}

data "aws_subnet" "given" {
  count = 3 - local.new_zones
  id    = var.network.subnet_ids[count.index]
}

data "aws_vpc" "given" {
  count = 1 - local.new_network
  id    = data.aws_subnet.given[0].vpc_id

  lifecycle {
    precondition {
      condition     = length(distinct(data.aws_subnet.given[*].availability_zone)) == 3
      error_message = "network.subnet_ids must lie in three different zones."
    }
  }
}

locals {
  new_network = var.network == null ? 1 : 0
  new_zones   = 3 * local.new_network

  vpc               = one(concat([for vpc in aws_vpc.new : { id = vpc.id, cidr = vpc.cidr_block }], [for vpc in data.aws_vpc.given : { id = vpc.id, cidr = vpc.cidr_block }]))
  zones             = concat(aws_subnet.private[*].availability_zone, data.aws_subnet.given[*].availability_zone)
  route_table_ids   = var.network == null ? aws_route_table.private[*].id : var.network.route_table_ids
  public_subnet_ids = var.network == null ? aws_route_table_association.public[*].subnet_id : var.network.public_subnet_ids
  # Through the associations, so that a machine is created after its way out.
  subnet_ids = var.network == null ? aws_route_table_association.private[*].subnet_id : var.network.subnet_ids
}

resource "aws_vpc" "new" {
  count                = local.new_network
  cidr_block           = var.network_cidr
  enable_dns_hostnames = true
  tags                 = { Name = var.name }
}

resource "aws_internet_gateway" "new" {
  count  = local.new_network
  vpc_id = local.vpc.id
}

resource "aws_subnet" "private" {
  count             = local.new_zones
  vpc_id            = local.vpc.id
  availability_zone = data.aws_availability_zones.all[0].names[count.index]
  cidr_block        = cidrsubnet(var.network_cidr, 2, count.index)
  tags              = { Name = "${var.name}-private-${count.index}" }

  # A zone that is impaired or new changes the list, and must not move the cluster.
  lifecycle {
    ignore_changes = [availability_zone]
  }
}

resource "aws_subnet" "public" {
  count             = local.new_zones
  vpc_id            = local.vpc.id
  availability_zone = local.zones[count.index]
  cidr_block        = cidrsubnet(var.network_cidr, 4, 12 + count.index)
  tags              = { Name = "${var.name}-public-${count.index}" }
}

resource "aws_route_table" "public" {
  count  = local.new_network
  vpc_id = local.vpc.id

  route {
    cidr_block = "0.0.0.0/0"
    gateway_id = aws_internet_gateway.new[0].id
  }
}

resource "aws_route_table_association" "public" {
  count          = local.new_zones
  subnet_id      = aws_subnet.public[count.index].id
  route_table_id = aws_route_table.public[0].id
}

resource "aws_eip" "nat" {
  count  = local.new_zones
  domain = "vpc"
}

resource "aws_nat_gateway" "new" {
  count         = local.new_zones
  allocation_id = aws_eip.nat[count.index].id
  subnet_id     = local.public_subnet_ids[count.index]
}

resource "aws_route_table" "private" {
  count  = local.new_zones
  vpc_id = local.vpc.id

  route {
    cidr_block     = "0.0.0.0/0"
    nat_gateway_id = aws_nat_gateway.new[count.index].id
  }
}

resource "aws_route_table_association" "private" {
  count          = local.new_zones
  subnet_id      = aws_subnet.private[count.index].id
  route_table_id = aws_route_table.private[count.index].id
}

resource "aws_vpc_endpoint" "s3" {
  count           = length(local.route_table_ids) > 0 ? 1 : 0
  vpc_id          = local.vpc.id
  service_name    = "com.amazonaws.${data.aws_region.this.region}.s3"
  route_table_ids = local.route_table_ids
}
