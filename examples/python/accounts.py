"""An event-sourced account service: `deposit ACCOUNT CENTS`, `withdraw ACCOUNT CENTS`, `balance ACCOUNT`, `report`."""

import sys
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlencode

from esker import Refused, call

EVENTS = "/v1/topics/public/default/accounts"
SNAPSHOTS = "/v1/topics/public/default/account-snapshots"
SNAPSHOT_EVERY = 5


@dataclass
class Account:
    version: int = 0
    cents: int = 0


def events(**query: object) -> Iterator[Any]:
    while True:
        page = call("GET", f"{EVENTS}/records?{urlencode(query)}")
        yield from page["records"]
        if page["caught_up"]:
            return
        query["from"] = page["next"]


def load(name: str) -> Account:
    """The latest snapshot, and the events after it."""
    try:
        account = Account(**call("GET", f"{SNAPSHOTS}/keys?{urlencode({'key': name})}")["value"])
    except Refused as refusal:
        if refusal.code != "not_found":
            raise
        account = Account()
    for event in events(key=name, from_version=account.version + 1):
        account = Account(event["key_version"], account.cents + event["value"]["cents"])
    return account


def change(name: str, cents: int) -> Account:
    """Decides on the account as it is, and again if another writer came first."""
    while True:
        before = load(name)
        after = Account(before.version + 1, before.cents + cents)
        if after.cents < 0:
            sys.exit(f"{name} has only {before.cents} cents")
        event = {"key": name, "value": {"cents": cents}, "expected_version": before.version}
        try:
            # Without the key, a retry after a lost answer would look like a conflict, and be booked twice.
            call("POST", f"{EVENTS}/records", {"records": [event]}, {"Idempotency-Key": str(uuid.uuid4())})
        except Refused as refusal:
            if refusal.code == "version_conflict":
                continue
            raise
        if after.version % SNAPSHOT_EVERY == 0:
            call("POST", f"{SNAPSHOTS}/records", {"records": [{"key": name, "value": asdict(after)}]})
        return after


def report() -> Counter[str]:
    """A projection, rebuilt from the first event. Old events come from the bucket, through the same read."""
    balances: Counter[str] = Counter()
    for event in events():
        balances[event["key"]] += event["value"]["cents"]
    return balances


call("PUT", EVENTS, {"key_versions": True})
match sys.argv[1:]:
    case ["deposit" | "withdraw" as command, name, amount] if amount.isdecimal():
        print(change(name, int(amount) if command == "deposit" else -int(amount)).cents)
    case ["balance", name]:
        print(load(name).cents)
    case ["report"]:
        for name, cents in sorted(report().items()):
            print(name, cents)
    case _:
        sys.exit(__doc__)
