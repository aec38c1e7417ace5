# It passes TCP through, so TLS ends at the brokers and client certificates reach them.

resource "aws_lb" "this" {
  name                             = var.name
  load_balancer_type               = "network"
  internal                         = !var.public
  subnets                          = var.public ? local.public_subnet_ids : local.subnet_ids
  security_groups                  = [aws_security_group.this["front"].id]
  enable_cross_zone_load_balancing = true
}

resource "aws_lb_target_group" "this" {
  for_each             = local.front_ports
  name                 = "${var.name}-${each.key}"
  vpc_id               = local.vpc.id
  protocol             = "TCP"
  port                 = each.value
  deregistration_delay = 30

  health_check {
    protocol            = "HTTPS"
    port                = local.front_ports.http
    path                = "/readyz"
    interval            = 10
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "this" {
  for_each          = aws_lb_target_group.this
  load_balancer_arn = aws_lb.this.arn
  protocol          = "TCP"
  port              = each.value.port

  default_action {
    type             = "forward"
    target_group_arn = each.value.arn
  }
}
