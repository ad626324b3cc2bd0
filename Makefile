PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test verify wheel lint benchmarks docs

demo: .venv/installed
	$(BIN)/python examples/demo.py
	$(BIN)/gtx run demo --model lstm --window 40

test: lint docs .venv/grad-cam
	$(BIN)/pytest -n 2 --dist loadfile
	PYTHONPATH=.venv/grad-cam $(BIN)/pytest tests/gtx_eval/explain/test_user_methods.py -k pytorch_grad_cam

verify: .venv/installed
	TRANSFORMERS_VERBOSITY=error HF_HUB_DISABLE_PROGRESS_BARS=1 $(BIN)/python -m tests.reference_check

wheel: .venv/installed-dev
	$(BIN)/python -m tests.wheel_check

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[torch]"
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[torch,dask,dev]"
	touch $@

# pytorch-grad-cam imports torchvision, which stays off the path of the other tests to prove that GTX does not need it.
.venv/grad-cam: .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target $@ --constraint constraints.txt grad-cam ttach torchvision
	touch $@
