PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv
DEVICE ?= cpu
PROGRAMS ?= 2000

.PHONY: demo test test-exhaustive test-compilers test-weights lint check-install bench fuzz conformance reference

demo: $(DEMO)/.ready
	$(DEMO)/bin/python examples/train_text.py

test: $(TEST)/.ready
	$(TEST)/bin/pytest -n auto --dist worksteal -m "not weights and not compilers"

test-exhaustive: $(TEST)/.ready
	INGLE_TEST_EXHAUSTIVE=1 $(TEST)/bin/pytest -n auto --dist worksteal tests/ops/test_table.py

test-compilers: $(TEST)/.ready
	$(TEST)/bin/pytest -n auto -m compilers

test-weights: $(TEST)/.ready
	$(TEST)/bin/pip install --quiet --no-deps timm
	$(TEST)/bin/pytest -m weights

lint: $(TEST)/.ready
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy
	$(TEST)/bin/lint-imports

bench: $(TEST)/.ready
	$(TEST)/bin/pip install --quiet jax
	$(TEST)/bin/python -m benchmarks $(ARGS)

fuzz: $(TEST)/.ready
	$(TEST)/bin/python -m tests.fuzz --device $(DEVICE) --programs $(PROGRAMS) $(ARGS)

conformance: $(TEST)/.ready
	$(TEST)/bin/python tools/conformance.py $(SUITE) $(ARGS)

check-install:
	$(PYTHON) tools/check_install.py $(ARGS)

reference: $(TEST)/.ready
	$(TEST)/bin/python tools/reference.py

$(DEMO)/.ready: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable ".[cpu]"
	touch $@

$(TEST)/.ready: pyproject.toml requirements-test.txt
	$(PYTHON) -m venv $(TEST)
	$(TEST)/bin/pip install --quiet --editable ".[cpu,wgpu,remote,mpi,onnx]" -r requirements-test.txt
	touch $@
