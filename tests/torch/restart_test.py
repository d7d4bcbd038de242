"""A process that outlives its server."""

SCRIPT = """
    import os, subprocess
    from pathlib import Path
    import tensord, tensord.torch, torch

    def start():
        command = [Path(tensord.__file__).with_name("tensord"), "--listen", os.environ["TENSORD_SERVER"]]
        server = subprocess.Popen([*command, "--drain-timeout", "0"], stderr=subprocess.PIPE, text=True)
        assert any(" listen " in line for line in server.stderr)
        return server

    server = start()
    try:
        model, x = torch.nn.Linear(4, 4), torch.ones(4)
        fast = torch.compile(model, backend="tensord")
        tensord.publish("kept", {"x": x})
        before, found, lost = fast(x), tensord.lookup("kept")["x"], x.to("tensord")
        print((found + lost).tolist())
        server.terminate()
        server.wait()
        server = start()
        print(torch.equal(fast(x), before), (found + found).tolist())
        try:
            lost.cpu()
        except tensord.Error as error:
            print(error.code)
    finally:
        server.terminate()
        server.wait()
"""


def test_only_the_devices_own_tensors_are_lost(python, tmp_path):
    homes = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA", "STATE")}
    lines = python(SCRIPT, TENSORD_SERVER=f"unix:{tmp_path}/socket", **homes).splitlines()
    assert lines == ["[2.0, 2.0, 2.0, 2.0]", "True [2.0, 2.0, 2.0, 2.0]", "DATA_LOSS"]
