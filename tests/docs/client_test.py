"""examples/protocol/client.py, in what docs/protocol.md describes but does not show."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from pages import ROOT

TENSORD = ROOT / "build/server/tensord"
COUNT = 1_000_000  # Several frames each way.
PROGRAM = f"""HloModule mixed

ENTRY main {{
  x = s32[{COUNT}] parameter(0)
  z = c64[2,2] parameter(1)
  sum = s32[{COUNT}] add(x, x)
  start = token[] after-all()
  yes = pred[] constant(true)
  inner = (token[], pred[]) tuple(start, yes)
  ROOT all = (s32[{COUNT}], (token[], pred[]), c64[2,2]) tuple(sum, inner, z)
}}
"""
X, Z = np.arange(COUNT, dtype=">i4"), np.asfortranarray([[1, 2j], [3, 4j]], np.complex64)


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    made = tmp_path_factory.mktemp("client")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}", f"--python_out={made}"]
    subprocess.run([*protoc, *map(str, ROOT.glob("proto/*.proto"))], check=True)
    (made / "mixed.hlo").write_text(PROGRAM)
    np.save(made / "x.npy", X)
    np.save(made / "z.npy", Z)
    with (made / "token").open("w") as token:
        subprocess.run([TENSORD, "token", "add", "carol", "--state-dir", made], stdout=token, check=True)
    (made / "shared").write_text("open sesame\n")
    return made


@pytest.fixture(scope="module")
def address(folder: Path) -> Iterator[str]:
    command = [str(TENSORD), "--listen", "127.0.0.1:0", "--state-dir", str(folder), "--no-cache-dir"]
    command += ["--token-file", str(folder / "shared")]
    with subprocess.Popen(command, env={"CUDA_VISIBLE_DEVICES": ""}, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        yield next(line.partition("address=")[2].strip() for line in server.stderr if " listen " in line)
        server.terminate()


def run(folder: Path, address: str, token: str) -> str:
    (folder / "given").write_text(token)
    variables = {"PYTHONPATH": str(folder), "TENSORD_SERVER": address, "TENSORD_TOKEN_FILE": "given"}
    command = [sys.executable, str(ROOT / "examples/protocol/client.py"), "mixed.hlo", "x.npy", "z.npy"]
    ended = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=300, check=False
    )
    return ended.stderr if ended.returncode else ended.stdout


def test_large_arrays_and_tuples_over_tls(folder: Path, address: str) -> None:
    token = "\ufeff" + (folder / "token").read_text().replace("\n", "\r\n")
    assert run(folder, address, token) == f"{X * 2}\nTrue\n{Z}\n"


def test_a_wrong_token(folder: Path, address: str) -> None:
    assert run(folder, address, "x" + (folder / "token").read_text()).startswith("client.py: code 16: ")


def test_another_certificate(folder: Path, address: str) -> None:
    token = (folder / "token").read_text().splitlines()[0]
    assert "not the one in the token file" in run(folder, address, f"{token}\nfingerprint {':'.join(['00'] * 32)}\n")
    assert "CERTIFICATE_VERIFY_FAILED" in run(folder, address, token)


def test_a_shared_token_goes_only_to_a_server_that_has_it(folder: Path, address: str) -> None:
    assert run(folder, address, "open sesame\r\n") == f"{X * 2}\nTrue\n{Z}\n"
    assert "could not prove" in run(folder, address, "open barley\n")
