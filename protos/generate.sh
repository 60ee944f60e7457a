#!/bin/sh
# Regenerates the modules and stubs from the .proto files.
#
# The compiler must be no newer than the lowest protobuf that pyproject.toml allows. This one can't
# be installed beside a recent TensorFlow, so it gets an environment of its own.
set -eu
cd "$(dirname "$0")/.."
venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet grpcio-tools==1.65.5
"$venv/bin/python" -m grpc_tools.protoc -I . --python_out=. --pyi_out=. grapple/protos/*.proto
