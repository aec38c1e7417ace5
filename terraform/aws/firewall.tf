locals {
  front_ports = { http = 8443, pulsar = 6651 }

  between_groups = merge(
    { for name, port in local.front_ports : name => { from = "front", to = "nodes", port = port } },
    {
      nodes     = { from = "nodes", to = "nodes", port = 7070 }
      etcd      = { from = "nodes", to = "etcd", port = 2379 }
      etcd_peer = { from = "etcd", to = "etcd", port = 2380 }
    },
  )

  from_network = merge(
    { for name, port in local.front_ports : name => { to = "front", port = port } },
    { metrics = { to = "nodes", port = local.front_ports.http } },
    var.key_name == null ? {} : { for group in ["nodes", "etcd"] : "ssh_${group}" => { to = group, port = 22 } },
  )
}

resource "aws_security_group" "this" {
  for_each    = toset(["front", "nodes", "etcd"])
  name_prefix = "${var.name}-${each.key}-"
  vpc_id      = local.vpc.id
}

resource "aws_vpc_security_group_egress_rule" "all" {
  for_each          = aws_security_group.this
  security_group_id = each.value.id
  ip_protocol       = "-1"
  cidr_ipv4         = "0.0.0.0/0"
}

resource "aws_vpc_security_group_ingress_rule" "between_groups" {
  for_each                     = local.between_groups
  security_group_id            = aws_security_group.this[each.value.to].id
  referenced_security_group_id = aws_security_group.this[each.value.from].id
  ip_protocol                  = "tcp"
  from_port                    = each.value.port
  to_port                      = each.value.port
}

resource "aws_vpc_security_group_ingress_rule" "from_network" {
  for_each          = local.from_network
  security_group_id = aws_security_group.this[each.value.to].id
  cidr_ipv4         = local.vpc.cidr
  ip_protocol       = "tcp"
  from_port         = each.value.port
  to_port           = each.value.port
}

resource "aws_vpc_security_group_ingress_rule" "from_clients" {
  for_each          = { for pair in setproduct(distinct(var.client_cidrs), values(local.front_ports)) : join(" ", pair) => pair }
  security_group_id = aws_security_group.this["front"].id
  cidr_ipv4         = each.value[0]
  ip_protocol       = "tcp"
  from_port         = each.value[1]
  to_port           = each.value[1]
}
