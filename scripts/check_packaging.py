"""Installs the committed tree in each documented way, and uses it from outside the checkout."""

import subprocess
import sys
import tempfile
import urllib.request
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.process import serving

ROOT = Path(__file__).resolve().parent.parent
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
USE_THE_SDK = """
import sys, importlib.resources, google.protobuf, workmem
assert google.protobuf.__version__.startswith(sys.argv[2]), google.protobuf.__version__
assert (importlib.resources.files("workmem") / "py.typed").is_file()
with workmem.Client(sys.argv[1], timeout=60) as client, client.watch() as events:
    chat = client.conversation("packaging")
    assert chat.set("k", {"n": 1.0}, ttl=0.1).value == {"n": 1.0}
    assert next(event for event in events if event.kind == "item_expired").item.key == "k"
    try:
        chat.add("x", importance=2)
    except workmem.InvalidArgumentError as error:
        assert error.field == "importance"
    else:
        raise AssertionError("bad input was accepted")
"""


def run(*command: str | Path) -> str:
    """Its output, which is shown only if it fails."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def pip(environment: Path, *arguments: str | Path) -> str:
    return run(*PIP, "--python", environment / "bin/python", *arguments)


def use_the_sdk(environment: Path, target: str, protobuf: str = "") -> None:
    command = [environment / "bin/python", "-W", "error::UserWarning", "-c", USE_THE_SDK, target, protobuf]
    subprocess.run(command, check=True, cwd=environment, timeout=120)


def check_servers(environment: Path, clone: Path, dist: Path) -> None:
    venv.create(environment, symlinks=True)
    pip(environment, "install", "--no-compile", clone)
    check_server(environment, "a checkout")
    # The wheel is built from the source distribution, so that is checked too.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, clone)
    for way, source in ("a wheel", next(dist.glob("*.whl"))), ("a git URL", f"git+{clone.as_uri()}"):
        pip(environment, "install", "--no-compile", "--no-deps", "--force-reinstall", source)
        check_server(environment, way)


def check_server(environment: Path, way: str) -> None:
    with serving("--http", "127.0.0.1:0", command=[environment / "bin/workmem"], cwd=environment) as server:
        use_the_sdk(environment, server.target)
        # The inspector's files are not Python, so a wheel could lose them unnoticed.
        address = server.stdout.readline().split()[-1]
        with urllib.request.urlopen(address, timeout=60) as page:
            assert b"<html" in page.read()
    print(f"ok: workmem serve, installed from {way}", flush=True)


def check_sdk_alone(environment: Path, source: Path) -> None:
    venv.create(environment, symlinks=True)
    with serving() as server:
        # The oldest grpcio that the SDK claims goes with the oldest protobuf.
        for protobuf, more in ("5.29", [source, "grpcio==1.80.*"]), ("7", ["--upgrade", "grpcio"]):
            pip(environment, "install", "--no-compile", *more, f"protobuf=={protobuf}.*")
            use_the_sdk(environment, server.target, protobuf)
            print(f"ok: the SDK alone, on protobuf {protobuf}", flush=True)
    installed = {line.partition("==")[0] for line in pip(environment, "list", "--format=freeze").split()}
    extra = installed - {"workmem-client", "grpcio", "protobuf", "typing_extensions"}
    assert not extra, f"the SDK brought in {extra}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        clone, dist, full, thin = (Path(folder) / name for name in ("clone", "dist", "full", "thin"))
        run("git", "clone", ROOT, clone)
        with ThreadPoolExecutor() as pool:
            sdk = pool.submit(check_sdk_alone, thin, clone / "client")
            check_servers(full, clone, dist)
            sdk.result()


if __name__ == "__main__":
    main()
