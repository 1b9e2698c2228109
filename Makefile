PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv
OLDEST := .venv-minimums
EXTRAS := cpu,wgpu,remote,mpi,onnx
DEVICE ?= cpu
PROGRAMS ?= 2000

.PHONY: demo test test-quick test-exhaustive test-compilers test-weights test-minimums lint docs \
	check-install bench bench-ops fuzz conformance test-numpy test-onnx test-templates test-torch \
	test-sanitizer demo-browser test-browser test-aarch64 test-windows

demo: $(DEMO)/.ready
	$(DEMO)/bin/python examples/train_text.py

demo-browser:
	$(PYTHON) tools/browser_site.py $(ARGS)

test: $(TEST)/.ready
	$(TEST)/bin/pytest -n auto --dist worksteal -m "not weights and not compilers and not torch_sweep"

test-quick: $(TEST)/.ready
	INGLE_TEST_DEVICES=flex,cpu $(TEST)/bin/pytest -n auto --dist worksteal \
		-m "not slow and not weights and not compilers and not torch_sweep"

test-exhaustive: $(TEST)/.ready
	INGLE_TEST_EXHAUSTIVE=1 $(TEST)/bin/pytest -n auto --dist worksteal tests/ops/test_table.py \
		tests/ops/test_transformed_table.py tests/transforms tests/runtimes/cpu \
		tests/functions/test_flash_attention.py tests/autodiff/test_checkpointing.py
	INGLE_TEST_EXHAUSTIVE=1 $(MAKE) test-compilers

test-templates: $(TEST)/.ready
	INGLE_TEST_DEVICES=simulated $(TEST)/bin/pytest -n auto --dist worksteal tests/engine/gpu

test-sanitizer: $(TEST)/.ready
	PYTHON=$(TEST)/bin/python tools/sanitize.sh $(ARGS)

test-torch: $(TEST)/.ready
	$(TEST)/bin/pip install --quiet --no-deps timm
	$(TEST)/bin/pytest -n auto -m torch_sweep
	$(TEST)/bin/python -m tests.pytorch.opinfo --dtypes float32,int64,bool
	$(TEST)/bin/python -m tests.pytorch.opinfo --compile --samples 8

test-numpy: $(TEST)/.ready
	INGLE_TEST_EXAMPLES=300 $(TEST)/bin/pytest -n auto --dist worksteal tests/numpy
	INGLE_TEST_EXAMPLES=30 INGLE_TEST_NUMPY_DEVICE=$(DEVICE) $(TEST)/bin/pytest -n auto \
		--dist worksteal tests/numpy/test_against_numpy.py

test-onnx: $(TEST)/.ready
	INGLE_TEST_EXHAUSTIVE=1 $(TEST)/bin/pytest -rP -m "not weights" tests/onnx

test-compilers: $(TEST)/.ready
	npm install --silent --ignore-scripts --prefix .browser/naga naga-wasm@30.1.0
	$(TEST)/bin/pytest -n auto --dist worksteal -m compilers tests/compiler

# These three check a sample of the op table. ARGS=--full checks it all.
test-browser:
	$(PYTHON) -m tests.platforms.browser $(ARGS)

test-aarch64 test-windows:
	$(PYTHON) -m tests.platforms.emulated $(@:test-%=%) $(ARGS)

test-weights: $(TEST)/.ready
	$(TEST)/bin/pip install --quiet --no-deps timm
	$(TEST)/bin/pytest -m weights

# The tests that lean hardest on other libraries, with the oldest that pyproject.toml allows.
test-minimums: $(OLDEST)/.ready
	INGLE_TEST_DEVICES=flex,cpu $(OLDEST)/bin/pytest -n auto --dist worksteal -m minimums \
		-k "not gpt2 and not resnet"

lint: $(TEST)/.ready
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy
	$(TEST)/bin/lint-imports

docs: $(TEST)/.ready
	rm -rf site
	$(TEST)/bin/sphinx-build --quiet --fail-on-warning docs site

bench: $(TEST)/.ready
ifdef NPBENCH
	$(TEST)/bin/python -m benchmarks.npbench $(NPBENCH) $(ARGS)
else
	$(TEST)/bin/pip install --quiet jax llama-cpp-python
	$(TEST)/bin/python -m benchmarks $(ARGS)
endif

bench-ops: $(TEST)/.ready
	$(TEST)/bin/python -m benchmarks.ops --device $(DEVICE) $(ARGS)

fuzz: $(TEST)/.ready
	$(TEST)/bin/python -m tests.fuzz --device $(DEVICE) --programs $(PROGRAMS) $(ARGS)

conformance: $(TEST)/.ready
	$(TEST)/bin/python tools/conformance.py $(SUITE) $(ARGS)

check-install:
	$(PYTHON) tools/check_install.py $(ARGS)

$(DEMO)/.ready: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable ".[cpu]"
	touch $@

$(TEST)/.ready: pyproject.toml requirements-test.txt requirements-docs.txt
	$(PYTHON) -m venv $(TEST)
	$(TEST)/bin/pip install --quiet --editable ".[$(EXTRAS)]" -r requirements-test.txt \
		-r requirements-docs.txt
	touch $@

$(OLDEST)/.ready: pyproject.toml requirements-minimums.txt
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv
	$(OLDEST)/bin/uv pip compile --quiet --python $(OLDEST)/bin/python --resolution lowest-direct \
		--extra $(EXTRAS) --output-file $(OLDEST)/pins.txt pyproject.toml
	$(OLDEST)/bin/pip install --quiet --editable . -r $(OLDEST)/pins.txt -r requirements-minimums.txt
	touch $@
