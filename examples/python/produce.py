"""Appends three orders. The worker cannot charge the second."""

import uuid

from esker import call

orders = [
    {"id": 1, "customer": "ada", "total": 12.5},
    {"id": 2, "customer": "bob", "total": -1},
    {"id": 3, "customer": "ada", "total": 40},
]
answer = call(
    "POST",
    "/v1/topics/public/default/orders/records",
    {"records": [{"key": order["customer"], "value": order} for order in orders]},
    # With this, a retry stores nothing twice.
    {"Idempotency-Key": str(uuid.uuid4())},
)
print(f"stored {answer['count']} orders from offset {answer['first_offset']}")
