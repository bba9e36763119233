"""The table of actions is complete by its types."""

import subprocess
import sys

from tests.generated import ROOT

FILES = ("gpumend/api/vocabulary.py", "gpumend/agent/actions.py")


def type_errors(directory):
    """What strict mypy says of the enum and the table alone. Their other imports are left out, for speed."""
    command = [sys.executable, "-m", "mypy", "--strict", "--explicit-package-bases", "--follow-imports=skip", *FILES]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
    return {line for line in done.stdout.splitlines() if ": error: " in line}


def test_an_order_that_has_no_action_fails_the_type_check(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text((ROOT / "operator" / name).read_text())
    before, vocabulary = type_errors(tmp_path), tmp_path / FILES[0]
    last = '    VERIFY = "Verify"\n'
    vocabulary.write_text(vocabulary.read_text().replace(last, last + '    POWER_CYCLE = "PowerCycle"\n'))
    (error,) = type_errors(tmp_path) - before
    assert error.startswith(FILES[1]) and "assert_never" in error and "OrderAction.POWER_CYCLE" in error
