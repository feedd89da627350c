PYTHON ?= python3
BIN := .venv/bin
PROTOC := .tools/protoc

.PHONY: generate lock

$(PROTOC)/bin/protoc-gen-mypy:
	$(PYTHON) -m venv $(PROTOC)
	$(PROTOC)/bin/pip install --quiet grpcio-tools==1.71.2 mypy-protobuf==3.7.0

generate: $(PROTOC)/bin/protoc-gen-mypy
	$(PROTOC)/bin/python scripts/generate.py

lock:
	$(BIN)/uv pip compile --quiet --system-certs pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-header --no-annotate -o requirements-dev.txt
