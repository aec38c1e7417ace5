import time

from security_suite.conftest import guarded, no_proxy  # noqa: F401
from security_suite.guarded import T
from security_suite.rig import until

F = "/v1/functions/acme/shop/copy"
ADMIN = {"rights": ["admin"], "namespace": "shop"}
COPY = {"sql": "select * from orders", "output": "copy", "from": "earliest"}


def test_a_function_can_do_only_what_its_owner_still_can(guarded):  # noqa: F811
    def report():
        return guarded.do(guarded.admin, "GET", F)

    def append_and_wait_until_failing(reason):
        guarded.append(T)
        until(lambda: reason in (report()["error"] or ""))

    user, owner = guarded.grant("user", {"rights": ["produce", "consume", "query"]}), guarded.grant("owner", ADMIN)
    guarded.append("/v1/topics/acme/bank/secrets")
    refused = [
        (user, COPY),
        (owner, COPY | {"output": "acme/bank/x"}),
        (owner, COPY | {"sql": "select * from bank.secrets"}),
    ]
    refused += [(owner, COPY | {"dead_letter_topic": "acme/bank/x"})]
    for token, settings in refused:
        assert guarded.ask(token, "PUT", F, settings).status_code == 403, settings
    assert guarded.ask(owner, "POST", f"{F}/try", {"function": refused[2][1]}).status_code == 403

    guarded.do(owner, "PUT", F, COPY | {"sql": "select _value, 'acme/bank/secrets' as _topic from orders"})
    guarded.append(T)
    until(lambda: "may not append" in (report()["last_dead_letter"] or ""))
    assert guarded.do(guarded.admin, "GET", "/v1/topics/acme/bank/secrets")["end_offset"] == 1

    assert guarded.do(owner, "PUT", F, COPY)["owner"] == "owner"
    guarded.grant("owner", {"rights": ["query"]})
    append_and_wait_until_failing("owner")
    guarded.grant("owner", ADMIN)
    until(lambda: report()["state"] == "running" and report()["written"] == 1)
    guarded.do(guarded.admin, "DELETE", "/v1/tokens/owner")
    append_and_wait_until_failing("revoked")
    guarded.do(guarded.admin, "PUT", F, COPY)
    until(lambda: report()["written"] == 2)


def test_a_namespace_is_not_deleted_from_under_its_functions(esker):
    esker.do("PUT", "/v1/namespaces/acme/shop", {})
    esker.do("PUT", F, {"sql": "select * from public.default.t", "output": "public/default/u"})
    assert "acme/shop/copy (function)" in esker.refusal("DELETE", "/v1/namespaces/acme/shop")["message"]
    esker.do("DELETE", F)
    esker.do("DELETE", "/v1/namespaces/acme/shop")


def test_a_function_keeps_to_its_namespaces_quota(esker):
    esker.put("t", range(600))
    esker.do("PUT", "/v1/namespaces/acme/shop", {"quotas": {"records_in": 200}})
    began, states = time.monotonic(), set()
    esker.do("PUT", F, COPY | {"sql": "select * from public.default.t"})
    until(lambda: esker.do("GET", F)["written"] == 600)
    esker.put("t", [0])
    until(lambda: states.add((report := esker.do("GET", F))["state"]) or report["written"] == 601)
    assert time.monotonic() - began > 1.5 and states == {"running"}
