PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check wheel peers browser

demo: .venv/.demo
	$(BIN)/brittle demo

# The models are too small to keep two threads busy, so two processes are faster.
test: .venv/.dev browser
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/.dev
	$(BIN)/python -m build --wheel

# For benchmarks/ only. The last two pin old versions of everything, so they come bare.
peers: .venv/.dev
	$(BIN)/pip install foolbox adversarial-robustness-toolbox
	$(BIN)/pip install --no-deps torchattacks pyautoattack

# The report's tests drive Chromium. Outside CI they are skipped if it cannot be installed.
browser:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || [ -n "$$CHROMIUM" ] \
		|| ! command -v apt-get >/dev/null || [ "$$(id -u)" != 0 ] \
		|| { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy chromium; }

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
