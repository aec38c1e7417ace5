"""Runs OpenTofu on a copy of the modules, with the providers that were installed beside it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]


class Tofu:
    def __init__(self, directory, module, **environment):
        program = shutil.which("tofu")
        assert program, "put tofu on PATH, with the providers aws, google, random and tls in ../plugins"
        # Hard links, since it follows no symbolic one.
        plugins, mirror = Path(program).parents[1] / "plugins/registry.terraform.io", directory / "mirror"
        mirror.mkdir()
        if subprocess.run(["cp", "-al", plugins, mirror / "registry.opentofu.org"], check=False).returncode:
            shutil.copytree(plugins, mirror / "registry.opentofu.org", dirs_exist_ok=True)
        for name in ("terraform", "deploy"):
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns(".terraform*", "*.tfstate*"))
        self.directory = directory / "terraform" / module
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(directory), **environment}
        self.run("init", f"-plugin-dir={mirror}")

    def attempt(self, action, *words):
        command = ["tofu", *action.split(), "-no-color", *words]
        return subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True, check=False
        )

    def run(self, *words):
        ended = self.attempt(*words)
        assert ended.returncode == 0, ended.stdout[-4000:] + ended.stderr
        return ended.stdout

    def mocked_state(self, variables, override):
        """What an apply with the mocks of the module's own tests gives. `override` fills in what the cloud would choose."""
        tests = self.directory / "tests/module.tftest.hcl"
        mocks = tests.read_text().split("\nvariables {")[0]
        given = "".join(f"{name} = {json.dumps(value)}\n" for name, value in variables.items())
        tests.write_text(f'{mocks}\nrun "render" {{\nvariables {{\n{given}}}\n}}\n')
        (self.directory / "override.tf").write_text(override)
        messages = map(json.loads, self.run("test", "-json", "-verbose").splitlines())
        return State(next(it["test_state"]["values"] for it in messages if it["type"] == "test_state"))


class State:
    def __init__(self, values):
        self.outputs = {name: output["value"] for name, output in values["outputs"].items()}
        self.resources, modules = {}, [values["root_module"]]
        for module in modules:
            modules += module.get("child_modules", [])
            self.resources |= {resource["address"]: resource["values"] for resource in module.get("resources", [])}

    def __getitem__(self, address):
        return self.resources[address]

    def all(self, kind):
        return [values for address, values in self.resources.items() if address.startswith(f"{kind}.")]
