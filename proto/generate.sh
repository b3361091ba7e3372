#!/usr/bin/env bash
# Writes the Python stubs into the folder given (default: the client package).
set -euo pipefail
cd "$(dirname "$0")/.."
target=${1:-clients/sufficio_client/v1}

# An older generator, in its own environment: its stubs also load under protobuf 6, which tritonclient needs.
tools=.tools/protoc
if [ ! -x "$tools/bin/python-grpc-tools-protoc" ]; then
  "${PYTHON:-python3}" -m venv "$tools"
  "$tools/bin/pip" install --quiet grpcio-tools==1.81.1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$tools/bin/python" -m grpc_tools.protoc -I proto \
  --python_out="$scratch" --pyi_out="$scratch" --grpc_python_out="$scratch" proto/sufficio/v1/audit.proto

# The protobuf package stays sufficio.v1, but the Python modules belong to the client.
for file in "$scratch"/sufficio/v1/*; do
  sed -e 's/^from sufficio\.v1 import/from sufficio_client.v1 import/' \
      -e "s/'sufficio\.v1\.audit_pb2'/'sufficio_client.v1.audit_pb2'/" "$file" > "$target/$(basename "$file")"
done
