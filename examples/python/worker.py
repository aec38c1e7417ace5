"""Charges orders until Ctrl-C. Start several, and they share the work."""

import uuid
from typing import Any

from esker import call

SUBSCRIPTION = "/v1/topics/public/default/orders/subscriptions/billing"
CONSUMER = f"worker-{uuid.uuid4()}"


def charge(order: dict[str, Any]) -> None:
    if order["total"] < 0:
        raise ValueError("the total is negative")
    print(f"charged order {order['id']}", flush=True)


def work() -> None:
    answer = call("POST", f"{SUBSCRIPTION}/receive", {"consumer": CONSUMER, "max": 100, "wait": "20s"})
    done = []
    for record in answer["records"]:
        try:
            charge(record["value"])
            done.append(record["ack_id"])
        except ValueError as error:
            print(f"offset {record['offset']}, delivery {record['delivery']}: {error}", flush=True)
            call("POST", f"{SUBSCRIPTION}/nack", {"ack_ids": [record["ack_id"]], "reason": str(error)})
    if done:
        call("POST", f"{SUBSCRIPTION}/ack", {"ack_ids": done})


# After its third failure a record moves to the topic orders-billing-DLQ.
settings = {"type": "shared", "max_deliveries": 3, "backoff": {"min": "200ms", "max": "1m"}}
call("PUT", f"{SUBSCRIPTION}?if_missing=true", settings)
try:
    while True:
        work()
except KeyboardInterrupt:
    # What it still holds goes to other workers now, and not after the ack timeout.
    call("DELETE", f"{SUBSCRIPTION}/consumers/{CONSUMER}")
