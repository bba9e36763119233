"""`helm upgrade` and `helm uninstall` in `gpumend sandbox`, typed as the manual has them."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from gpumend.sandbox import hooks
from tests.cluster import eventually
from tests.generated import ROOT
from tests.sandbox.processes import children
from tests.sandbox.test_tutorial import Step, first_terminal, second_terminal

OPERATOR = "system:serviceaccount:gpumend:gpumend-operator"
COLUMNS = "/spec/versions/0/additionalPrinterColumns"


def operators(kubeconfig):
    """The command line of each operator of the sandbox that this test started."""
    found = []
    for pid in (pid for sandbox in children(os.getpid()) for pid in children(sandbox)):
        try:
            words, variables = (Path(f"/proc/{pid}/{name}").read_text() for name in ("cmdline", "environ"))
        except OSError:
            continue
        if "\0operator\0" in words and str(Path(kubeconfig).parent) in variables:
            found.append(words.split("\0"))
    return found


@pytest.mark.timeout(420)
def test_an_upgrade_and_an_uninstall_run_their_hooks_and_take_effect(tmp_path):
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    outside = {**os.environ, "TMPDIR": str(tmp_path), "HOME": str(tmp_path), "PATH": path}
    start = Step("gpumend sandbox --nodes 1 --gpus 1 --mode Observe", [])
    with first_terminal(start, outside | {"HOME": os.environ["HOME"]}) as exports:
        environment = second_terminal(exports, outside)

        def sh(command):
            done = subprocess.run(command, shell=True, cwd=ROOT, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        def node():
            return json.loads(sh("kubectl get node gpu-1 -o json"))

        crd = "crd/gpuhealths.gpumend.dev"
        sh(f"""kubectl patch {crd} --type=json -p '[{{"op": "remove", "path": "{COLUMNS}"}}]'""")
        sh(
            "helm upgrade gpumend charts/gpumend -n gpumend --reset-then-reuse-values --timeout 2m"
            " --set policy.spec.mode=Approve,operator.permissions.deleteNodes=true,logFormat=json"
        )
        assert "additionalPrinterColumns" in json.loads(sh(f"kubectl get {crd} -o json"))["spec"]["versions"][0]
        assert sh(f"kubectl auth can-i delete nodes --as {OPERATOR}").strip() == "yes"
        eventually(lambda: ["--log-format=json" in words for words in operators(environment["KUBECONFIG"])] == [True])
        sh("gpumend break gpu-1 port-down")
        eventually(lambda: node()["spec"].get("unschedulable"))
        eventually(lambda: "GpuHealthy" in str(node()["status"]["conditions"]))

        sh("helm uninstall gpumend -n gpumend --timeout 2m")
        eventually(lambda: not operators(environment["KUBECONFIG"]))
        assert node()["spec"]["unschedulable"] and "GpuHealthy" not in str(node()["status"]["conditions"])


def test_the_sandbox_runs_the_commands_that_the_chart_gives_its_hooks():
    templates = {file.stem: file.read_text() for file in (ROOT / "charts/gpumend/templates/hooks").iterdir()}
    assert templates.keys() == hooks.COMMANDS.keys()
    for component, command in hooks.COMMANDS.items():
        template = templates[component].replace("{{ .Release.Namespace }}", "gpumend")
        assert f"app.kubernetes.io/component: {component}" in template and " ".join(command) in template
