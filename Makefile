UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
GROUPS := --group dev --group openhands
PROJECTS := pyproject.toml $(wildcard packages/*/pyproject.toml)

# Without cached bytecode, every command that a test starts compiles LangChain again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint format bench constraints

install: .venv/.installed

demo: install
	$(BIN)/agentrewind demo

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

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

# Pins the newest versions that resolve. Run the tests before committing the result.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate pyproject.toml $(GROUPS) \
		$(addprefix --no-emit-package ,agentrewind agentrewind-langgraph agentrewind-openhands) -o constraints.txt

.venv/.installed: $(PROJECTS) constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv -c constraints.txt $(GROUPS) $(addprefix -e ,$(wildcard packages/*))
	touch $@

.tools/bin/uv:
	# pyenv's python3 follows .python-version, which may name a version that it lacks.
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv
