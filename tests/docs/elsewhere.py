"""The only commands of the manual that its test leaves out."""

# Each with the stage of .ci/run that does the same.
IN_CI = {
    "scripts/test": "scripts/test",
    "meson test -C build --suite cuda": "scripts/test",
    "scripts/setup python && scripts/build": "scripts/setup",
    "scripts/setup server": "scripts/setup",
    "pip install .": "scripts/test-installs",
    "pip install '.[jax]'": "scripts/test-installs",
    "pip install '.[torch]'": "scripts/test-torch",
    "scripts/build-deb": "scripts/test-installs",
    "sudo apt install ./dist/*.deb": "scripts/test-installs",
    "pip install numpy protobuf grpcio-tools": "scripts/setup",
    "scripts/with-simulated-gpu --ptxas ../shared/conformance/check --device cuda": "scripts/with-simulated-gpu",
}

# Each with the reason.
BY_HAND = {
    ".venv/bin/python benchmarks/compare.py --chart speed.svg": "a benchmark of minutes",
    "PYTHONPATH=build/client/python .venv/bin/python benchmarks/jax_steps.py": "a benchmark of minutes",
    "PYTHONPATH=build/client/python .venv/bin/python benchmarks/jax_calls.py": "a benchmark of minutes",
    "PYTHONPATH=build/client/python .venv/bin/python benchmarks/sharded_steps.py": "a benchmark of minutes",
    "PYTHONPATH=build/client/python .venv/bin/python benchmarks/sweep.py --seed 1": "a benchmark of minutes",
    "PYTHONPATH=build/client/python python benchmarks/fine_tuning.py --steps 5 --optimizer fused": "it takes minutes",
    "PYTHONPATH=build/client/python TENSORD_DEVICES=cuda scripts/with-simulated-gpu python -m pytest "
    "tests/torch/models.py -k cut_down": "it downloads a model",
    "python tests/torch/opinfo.py --samples 10": "it takes many minutes",
    ".venv/bin/python benchmarks/commands.py": "a benchmark that writes large files",
    "build/benchmarks/round_trips": "it judges times, so it needs a quiet machine",
    "build/benchmarks/sharing": "it judges times, so it needs a quiet machine",
    "build/benchmarks/stopping": "it judges times, so it needs a quiet machine",
    ".venv/bin/python benchmarks/cliffs.py": "it judges times, so it needs a quiet machine",
    "PYTHONPATH=build/client/python .venv/bin/python benchmarks/all_reduce.py": "a benchmark of minutes",
    "sbatch --export=ALL,TENSORD_JOB_NETWORK=10.1.0.0/16 examples/cluster/train.sbatch "
    "examples/jax/distributed.py": "it needs a cluster",
    "kubectl apply -f examples/cluster/train.yaml": "it needs a cluster",
    "scripts/gpu-bundle": "it makes a second build, with LLVM linked in",
    "tar xf gpu-bundle.tar.xz": "it needs that build",
    **{
        f"gpu-bundle/run {step} logs": "it is for a real GPU"
        for step in ("tests", "nccl", "profiles", "compare-large", "conformance", "sanitizer", "compare-small")
    },
    "JAX_PLATFORMS=tensord,cpu TENSORD_DEVICES=cpu pytest tests/lax_test.py": ("it needs a checkout of JAX"),
}


def command_of(line: str) -> str:
    return line.partition(" #")[0].strip()


def without_those(commands: str) -> str:
    return "".join(line for line in commands.splitlines(keepends=True) if command_of(line) not in IN_CI | BY_HAND)
