"""Times a step of fine-tuning DistilBERT with AdamW, in each way of running it. Each way has a process of its own."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

# For each: the back end of torch.compile, and the device.
WAYS = {
    "eager": (None, "cpu"),
    "inductor": ("inductor", "cpu"),
    "tensord": ("tensord", "cpu"),
    "tensord-device": ("tensord", "tensord"),
}


def make_step(way: str, batch: int, length: int, optimizer_kind: str) -> Callable[[], float]:
    import torch
    import transformers

    backend, device = WAYS[way]
    if device == "tensord":
        import tensord.torch  # noqa: F401
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained("distilbert/distilbert-base-uncased")
    model.train().to(device)
    tokens, labels = torch.randint(1000, 30000, (batch, length)).to(device), torch.randint(2, (batch,)).to(device)
    mask = torch.ones_like(tokens)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=optimizer_kind == "fused")
    forward = torch.compile(model, backend=backend) if backend else model
    is_compiled = backend and optimizer_kind == "compiled"
    update = torch.compile(optimizer.step, backend=backend) if is_compiled else optimizer.step

    def step() -> float:
        loss = forward(input_ids=tokens, attention_mask=mask, labels=labels).loss
        loss.backward()
        update()
        optimizer.zero_grad()
        if device == "tensord":
            torch.tensord.synchronize()
        return float(loss.item())

    return step


def time_steps(step: Callable[[], float], count: int) -> float:
    times = []
    for _ in range(3 + count):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return median(times[3:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--way", choices=WAYS, help="default: all")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--optimizer", choices=["plain", "fused", "compiled"], default="plain")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    if options.way:
        step = make_step(options.way, options.batch, options.length, options.optimizer)
        print(f"{options.way:16}{time_steps(step, options.steps) * 1e3:8.0f} ms")
    else:
        for way in WAYS:
            subprocess.run([sys.executable, *sys.argv, "--way", way], check=True)


if __name__ == "__main__":
    main()
