"""A process's devices are fixed when it connects, so the cases in sharded_cases.py get a process of their own."""

import os
import subprocess
import sys
from pathlib import Path


def test_programs_on_four_devices():
    cases = Path(__file__).with_name("sharded_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", cases]
    variables = os.environ | {"TENSORD_CPU_DEVICES": "4"}
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
