UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
GROUPS := --group dev --group bench --group browser --group openhands --group sweagent
WEB_APP := packages/openhands_adapter/web-app-constraints.txt
PROJECTS := pyproject.toml $(wildcard packages/*/pyproject.toml)
COMPILE = $(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate \
	--no-emit-package agentrewind $(addprefix --no-emit-package agentrewind-,bench langgraph openhands sweagent)

# Without cached bytecode, every command that a test starts compiles LangChain again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-install test-web-app lint format bench bench-audit bench-view constraints

install: .venv/.installed

demo: install
	$(BIN)/agentrewind demo

test: install
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

# Installs the last commit outside the checkout, as users do.
test-install: install
	UV=$(abspath $(UV)) $(BIN)/pytest -m install tests/test_install.py $(ARGS)

# The OpenHands adapter on the SDK that the web app pins, with the web app installed.
test-web-app: .venv-web-app/.installed
	PYTHONPATH=packages/langgraph_adapter/src .venv-web-app/bin/pytest -n 2 --dist loadgroup -m "web_app or web_app_only" \
		tests/openhands_adapter $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: install
	$(BIN)/python -m benchmarks --uv $(UV) $(ARGS)

bench-audit bench-view: bench-%: install
	$(BIN)/python -m benchmarks.$*

# Pins the newest versions that resolve. Run the tests before committing the result.
constraints: | $(UV)
	$(COMPILE) pyproject.toml $(GROUPS) -o constraints.txt
	$(COMPILE) packages/openhands_adapter/pyproject.toml --group web-app -o $(WEB_APP)

.venv/.installed: $(PROJECTS) constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv -c constraints.txt $(GROUPS) $(addprefix -e ,$(wildcard packages/*))
	touch $@

.venv-web-app/.installed: $(PROJECTS) $(WEB_APP) | $(UV)
	$(UV) venv --quiet --allow-existing .venv-web-app
	$(UV) pip install --quiet --python .venv-web-app -c $(WEB_APP) --group web-app \
		-e packages/core -e packages/openhands_adapter
	touch $@

.tools/bin/uv:
	# pyenv's python3 follows .python-version, which may name a version that it lacks.
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv
