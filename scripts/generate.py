"""Regenerate client/src/workmem/v1 from proto/, or with --check fail if it is stale.

Run it through `make generate`. The generator lives in an environment of its own because its version sets
the oldest protobuf that users can have: this one's output loads on protobuf 5.29 to 7.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "client/src/workmem/v1"


def generated_files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*_pb2*.py*")}


def generate() -> dict[str, bytes]:
    protos = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("proto/workmem/v1/*.proto"))
    plugins = Path(sys.executable).parent
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto"]
    with tempfile.TemporaryDirectory() as out:
        messages = [
            f"--plugin={plugins / 'protoc-gen-mypy'}",
            f"--python_out={out}",
            f"--mypy_out=quiet:{out}",
        ]
        subprocess.run([*protoc, *messages, *protos], cwd=ROOT, check=True)
        service = [f"--grpc_python_out={out}", "proto/workmem/v1/service.proto"]
        subprocess.run([*protoc, *service], cwd=ROOT, check=True)
        return generated_files(Path(out) / "workmem/v1")


def main() -> None:
    fresh, present = generate(), generated_files(TARGET)
    stale = sorted(name for name in fresh | present if fresh.get(name) != present.get(name))
    if stale and "--check" in sys.argv:
        sys.exit(f"Generated code is stale; run `make generate`: {', '.join(stale)}")
    for name in stale:
        if name in fresh:
            (TARGET / name).write_bytes(fresh[name])
        else:
            (TARGET / name).unlink()


if __name__ == "__main__":
    main()
