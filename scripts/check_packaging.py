"""Installs the committed tree in each documented way, and uses it from outside the checkout."""

import subprocess
import sys
import tempfile
import urllib.request
import venv
from pathlib import Path

from tests.support.process import serving

ROOT = Path(__file__).resolve().parent.parent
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


def pip(environment: Path, *arguments: str | Path) -> str:
    command = [environment / "bin/python", "-m", "pip", "--disable-pip-version-check", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def use_the_sdk(environment: Path, target: str, protobuf: str = "") -> None:
    command = [environment / "bin/python", "-W", "error::UserWarning", "-c", USE_THE_SDK, target, protobuf]
    subprocess.run(command, check=True, cwd=environment, timeout=120)


def check_server(environment: Path, source: str | Path) -> None:
    pip(environment, "uninstall", "--quiet", "--quiet", "--yes", "workmem")
    pip(environment, "install", "--no-compile", source)
    with serving("--http", "127.0.0.1:0", command=[environment / "bin/workmem"], cwd=environment) as server:
        use_the_sdk(environment, server.target)
        # The inspector's files are not Python, so a wheel could lose them unnoticed.
        address = server.stdout.readline().split()[-1]
        with urllib.request.urlopen(address, timeout=60) as page:
            assert b"<html" in page.read()
    print(f"ok: workmem serve, installed from {source}")


def check_sdk_alone(environment: Path, source: Path) -> None:
    with serving() as server:
        for protobuf in ("5.29", "6", "7"):
            pip(environment, "install", "--no-compile", source, f"protobuf=={protobuf}.*")
            use_the_sdk(environment, server.target, protobuf)
            print(f"ok: the SDK alone, on protobuf {protobuf}")
    installed = {line.partition("==")[0] for line in pip(environment, "list", "--format=freeze").split()}
    extra = installed - {"pip", "setuptools", "workmem-client", "grpcio", "protobuf", "typing_extensions"}
    assert not extra, f"the SDK brought in {extra}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        clone, dist, full, thin = (Path(folder) / name for name in ("clone", "dist", "full", "thin"))
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, clone]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        for environment in (full, thin):
            venv.create(environment, with_pip=True)
        for source in (clone, next(dist.glob("*.whl")), f"git+{clone.as_uri()}"):
            check_server(full, source)
        check_sdk_alone(thin, clone / "client")


if __name__ == "__main__":
    main()
