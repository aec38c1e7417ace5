"""Nothing that users script against may go. `interface.txt` lists it all, and ESKER_WRITE_FIXTURE=1 only adds to that."""

import json
import os
import re
import subprocess
from pathlib import Path

ROOT, LIST = Path(__file__).parents[2], Path(__file__).with_name("interface.txt")


def shapes(schema, path):
    """Each field, with its types and values."""
    for kind in schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type") or schema.get("$ref")]:
        yield from [f"{path}: {kind.rpartition('/')[2]}"] if kind else []
    yield from (f"{path} = {value}" for value in schema.get("enum", []))
    for name, member in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from shapes(member, f"{path}.{name}")
    for part in [*schema.get("allOf", []), *schema.get("oneOf", [])]:
        yield from shapes(part, path)
    yield from shapes(schema["items"], f"{path}[]") if "items" in schema else []


def routes(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield from (
                f"{route} {it['in']} {it['name']}" for it in operation.get("parameters", []) if it["in"] != "path"
            )
            for name, body in [("takes", operation.get("requestBody", {})), *operation["responses"].items()]:
                if name[0] in "t12":
                    yield f"{route} {name}"
                    for media, content in body.get("content", {}).items():
                        yield from [
                            f"{route} {name} {media}",
                            *shapes(content.get("schema", {}), f"{route} {name} {media}"),
                        ]
    for name, schema in document["components"]["schemas"].items():
        yield from shapes(schema, name)


def commands(*names):
    """The flags of `serve` are also the keys of its config file."""
    shown, command = (
        subprocess.check_output([os.environ["ESKER_BINARY"], *names, "--help"], text=True),
        " ".join(["esker", *names]),
    )
    yield command
    yield from (f"{command} {flag}" for flag in re.findall(r"^ {2}(?:-\w,|   ) (--[\w-]+)", shown, re.MULTILINE))
    yield from (f"${variable}" for variable in re.findall(r"\[env:\s+(\w+)", shown))
    listed = shown.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in set(re.findall(r"^ {2}([\w-]+)", listed, re.MULTILINE)) - {"help"}:
        yield from commands(*names, name)


def terraform():
    for cloud in "aws", "gcp":
        text = "".join(file.read_text() for file in (ROOT / "terraform" / cloud).glob("*.tf"))
        yield from (
            f"terraform {cloud} {kind} {name}"
            for kind, name in re.findall(r'^(variable|output) "(\w+)"', text, re.MULTILINE)
        )


def test_no_route_field_flag_or_variable_is_removed_and_each_new_one_is_listed(server):
    present, listed = (
        {*routes(json.loads(server.request("/openapi.json"))), *commands(), *terraform()},
        set(LIST.read_text().splitlines()),
    )
    if os.environ.get("ESKER_WRITE_FIXTURE"):
        listed |= present
        LIST.write_text("".join(f"{line}\n" for line in sorted(listed)))
    assert sorted(listed - present) == []
    assert sorted(present - listed) == [], "run this with ESKER_WRITE_FIXTURE=1"


def test_each_shell_gets_completions():
    for shell in "bash", "zsh", "fish":
        assert "dead-letter-topic" in subprocess.check_output(
            [os.environ["ESKER_BINARY"], "completions", shell], text=True
        )
    completing = 'source <("$ESKER_BINARY" completions bash); COMP_WORDS=(esker topic off); COMP_CWORD=2; _esker esker off topic; echo $COMPREPLY'
    assert subprocess.check_output(["bash", "-c", completing], text=True) == "offload\n"
