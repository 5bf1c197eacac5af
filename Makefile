PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
NODE_MODULES := $(if $(shell command -v npm),tests/node/node_modules)

.PHONY: demo docs test test-quick test-agents test-frameworks test-beside test-cpython test-firefox test-model test-lowest test-windows lint bench soak fuzz

demo: $(VENV)/.has-all
	@$(BIN)/python examples/demo.py

test: $(VENV)/.has-test $(NODE_MODULES)
	$(BIN)/python -m pytest -q -n auto $(ARGS)

# The line and the layers below recording, on one Python.
QUICK := tests/base tests/masking tests/process tests/handlers/test_set_up.py tests/journal \
	tests/log/test_line.py tests/llm/test_formats.py tests/run/test_spans.py tests/test_architecture.py

test-quick: $(VENV)/.has-test
	TEST_ONE_PYTHON=1 $(BIN)/python -m pytest -q -n auto $(QUICK) $(ARGS)

test-cpython: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n auto -m cpython tests/cpython $(ARGS)

# Later releases of Playwright begin with a command that Firefox ESR 153 does not know.
test-firefox: $(VENV)/.has-test
	$(BIN)/python -m pip install --quiet --upgrade --target build/firefox playwright==1.61.0
	TEST_BROWSER=firefox PYTHONPATH=build/firefox $(BIN)/python -m pytest -q tests/views/report $(ARGS)

test-model: $(VENV)/.has-test $(VENV)/.has-model
	$(BIN)/python -m pytest -q -s -m real_model tests/real_model

# Each `name>=version` of the dependencies and their extras in setup.cfg becomes an exact pin. It
# overrides what the tests' own tools ask for, or those would be taken from years ago.
test-lowest: $(VENV)/.has-uv $(NODE_MODULES)
	$(PYTHON) -m venv build/lowest
	sed -n '/^all =/q; s/^ *\([A-Za-z][A-Za-z0-9_.-]*\) *>=/\1==/p' setup.cfg > build/lowest.txt
	$(BIN)/uv pip install --quiet --python build/lowest --overrides build/lowest.txt -e '.[test]'
	build/lowest/bin/python -m compileall -q sfa_logging
	build/lowest/bin/python -m pytest -q -n auto $(ARGS)

test-frameworks: $(VENV)/.has-test $(VENV)/.has-uv
	$(BIN)/python -m pytest -q -m wider tests/wider $(ARGS)

test-agents: $(VENV)/.has-test build/agents/.installed
	tests/agents/run $(BIN)/python -m pytest -v -m agents tests/agents $(ARGS)

# Two of the packages put their program in place by a script, which `rebuild` runs for them alone.
build/agents/.installed: tests/agents/package.json tests/agents/requirements.txt | $(VENV)/.has-uv
	mkdir -p build/agents/node && cp tests/agents/package.json build/agents/node
	cd build/agents/node && npm install --silent --no-package-lock --ignore-scripts --no-audit --no-fund
	cd build/agents/node && npm rebuild @anthropic-ai/claude-code opencode-ai
	for pin in $$(cat tests/agents/requirements.txt); do \
		$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/agents/$${pin%%==*} && \
		$(BIN)/uv pip install --quiet --compile-bytecode --python build/agents/$${pin%%==*} $$pin || exit 1; \
	done
	@touch $@

test-beside: $(VENV)/.has-uv
	$(BIN)/python -m tests.beside_frameworks $(ARGS)

test-windows: $(VENV)/.has-uv
	UV=$(BIN)/uv tests/windows/run $(or $(ARGS),@tests/windows/selection.txt)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for platform in linux darwin win32; do $(BIN)/mypy --platform $$platform || exit 1; done

# -E reads every page again, since the references come from the code. A warning fails the build.
docs: $(VENV)/.has-docs
	$(BIN)/sphinx-build -q -E -W --keep-going -c docs -d build/doctrees . build/docs
	@echo "The manual is in build/docs/index.html"

bench: $(VENV)/.has-test $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.has-test
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: $(VENV)/.has-test $(VENV)/.has-fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

tests/node/node_modules: tests/node/package.json
	cd tests/node && npm install --silent --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	$(BIN)/python -m compileall -q sfa_logging
	@touch $@
