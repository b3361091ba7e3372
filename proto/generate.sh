#!/usr/bin/env bash
# Writes the client's stubs, and the Open Inference Protocol's descriptor.
set -euo pipefail
cd "$(dirname "$0")/.."
target=clients/sufficio_client/v1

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

# A descriptor and no stubs: stubs would claim the protocol's names in protobuf's default pool, as tritonclient does.
"$tools/bin/python" -m grpc_tools.protoc -I proto \
  --descriptor_set_out=service/sufficio/oip/inference.binpb proto/oip/inference.proto
