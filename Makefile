PYTHON ?= python3
BIN := .venv/bin

BACKENDS ?= tensorrt cuda torch-cuda
# Named one by one, since merely collecting the rest would import torch.
FAST_TESTS := audit auditing bundle engine extending few_classes/test_class_ranks.py few_classes/test_multi_label.py inputs cli/test_audit.py client/test_clients.py \
	export/test_onnx_files.py log/test_migrations.py log/test_queries.py monitor/test_drift.py runtime/test_batcher.py \
	server/test_api.py $(addprefix compatibility/,test_bundles.py test_frozen.py test_frozen_search.py test_frozen_search_2.py test_logs.py)
SLOW_AMONG_THEM := inputs/test_fuzz.py bundle/test_reference_history.py

.PHONY: demo test test-fast lint stubs manifests rules gpu-check container-check bento-check triton-check

# Five cameras, one of which breaks. PHOTOS=folder audits your own pictures with ResNet-18 instead.
demo: .venv/installed
	$(BIN)/sufficio demo $(if $(PHOTOS),"$(PHOTOS)")

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-fast: .venv/installed-dev
	HF_HUB_OFFLINE=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not external' \
		$(addprefix --ignore tests/,$(SLOW_AMONG_THEM)) $(addprefix tests/,$(FAST_TESTS))

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a machine with an NVIDIA GPU. A backend in BACKENDS that cannot run fails, where `make test` would skip it.
gpu-check: .venv-gpu/installed
	SUFFICIO_REQUIRED_BACKENDS="$(BACKENDS)" .venv-gpu/bin/pytest tests/runtime/test_conformance.py -k 'not simulated and not remote'
	.venv-gpu/bin/python -m benchmarks.search.gpu --backend $(BACKENDS) $(if $(PHOTOS),--photos "$(PHOTOS)")

# These two need root, buildah and debootstrap, but no daemon and no registry.
container-check: .venv/installed-dev
	$(BIN)/pytest --timeout 1800 checks/test_container.py

bento-check: .venv/installed-dev
	$(BIN)/pytest --timeout 1800 checks/test_bento_container.py

triton-check: .venv/installed-dev .tools/triton/installed
	$(BIN)/pytest checks/test_triton.py

stubs:
	PYTHON=$(PYTHON) proto/generate.sh

# The kustomize files, from the chart. Also after a change to the rules, the dashboard or the server's settings.
manifests rules: | .venv/installed-dev
	$(BIN)/python charts/generate.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Sufficio needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[cpu,export]'
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[cpu,export,postgres,bento,studies,generate,dev]'
	@touch $@ .venv/installed

# Apart from .venv, since onnxruntime and onnxruntime-gpu cannot share an environment.
.venv-gpu/installed: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --editable '.[gpu,tensorrt,export,postgres,dev]'
	@touch $@

# NVIDIA's wheel carries the tritonserver program, for Linux. Its Python backend needs NumPy 1.
.tools/triton/installed:
	$(PYTHON) -m venv .tools/triton
	.tools/triton/bin/pip install --quiet 'numpy<2' onnxruntime
	.tools/triton/bin/pip install --quiet --no-deps nvidia-pytriton==0.7.0
	@touch $@
