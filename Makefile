# Needs only Python 3.11 to 3.13. Choose one with `make PYTHON=python3.13 test`.
PYTHON ?= python3
VENV ?= .venv
# More than the cores, since tests also wait, as for tokens, leases and timeouts to run out.
WORKERS ?= 3
test: WORKERS = 6
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
UV := $(BIN)/uv --quiet --no-python-downloads
PYTEST = pytest -n $(WORKERS) --dist worksteal --no-fold-skipped
# The tests start hundreds of Pythons, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo dev install build test test-all bench check check-browser lock servers pythons deploy-tools test-redis-py-8 chaos soak \
	schemathesis stock-node stock-python test-model use-chat use-chat-packages

demo: $(VENV)/.runtime
	@$(BIN)/farcall demo

dev: $(VENV)/.runtime
	@$(BIN)/farcall dev $(ARGS)

# The React example. It also needs Node 20 or newer.
use-chat: $(VENV)/.runtime use-chat-packages
	@PATH="$(abspath $(BIN)):$$PATH" node examples/use_chat/server.mjs

use-chat-packages: examples/use_chat/node_modules/.package-lock.json

examples/use_chat/node_modules/.package-lock.json: examples/use_chat/package-lock.json
	cd examples/use_chat && npm ci --no-audit --no-fund --ignore-scripts --loglevel error

install: $(VENV)/.everything

# Every package, into dist: the wheels `farcall` and `farcall-client`, and the npm tarball.
build: clients/browser/node_modules/.package-lock.json | $(BIN)/uv
	rm -rf dist clients/browser/dist
	$(UV) build --wheel --python $(BIN)/python --out-dir dist .
	$(UV) build --wheel --python $(BIN)/python --out-dir dist clients/python
	cd clients/browser && npm pack --loglevel=error --no-update-notifier --pack-destination ../../dist
	@ls dist/*

# The CopilotKit example. It also needs Node 20 or newer.
.PHONY: copilotkit copilotkit-packages
copilotkit: $(VENV)/.everything copilotkit-packages
	@PATH="$(abspath $(BIN)):$$PATH" node examples/copilotkit/start.mjs

copilotkit-packages: examples/copilotkit/node_modules/.package-lock.json

examples/copilotkit/node_modules/.package-lock.json: examples/copilotkit/package-lock.json
	cd examples/copilotkit && npm ci --no-audit --no-fund --loglevel error

# `test` leaves out the slow tests. A test whose server is not on PATH is skipped, and named at the end.
test: $(VENV)/.everything
	$(BIN)/python -m $(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.everything
	$(BIN)/python -m $(PYTEST) $(ARGS)

# Half an hour or more; run nothing else meanwhile. `make bench ARGS=--help` lists the options, such as one --trial.
bench: $(VENV)/.everything
	$(BIN)/python -m benchmarks $(ARGS)

# AgentDojo, replayed against the injection preset. It needs redis-server. See docs/injection-benchmark.md.
.PHONY: bench-injection
bench-injection: .venv-agentdojo/.installed
	.venv-agentdojo/bin/python -m benchmarks.injection $(ARGS)

# A model SDK that AgentDojo imports, and that is never called here, asks for an older websockets. So farcall comes second.
.venv-agentdojo/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python $(@D)
	$(UV) pip install --python $(@D) agentdojo==0.1.35
	$(UV) pip install --python $(@D) -c requirements.lock -e . pytest
	@touch $@

# These take about 15 and 25 minutes. See docs/faults.md.
chaos: $(VENV)/.everything
	$(BIN)/python -m chaos run $(ARGS)

soak: $(VENV)/.everything
	$(BIN)/python -m chaos soak $(ARGS)

# Valkey, Redis 8, and Redis 7.2.4, whose Lua writes round numbers with an exponent.
# They come from conda-forge, so this needs micromamba.
servers: .servers/valkey/bin/valkey-server .servers/redis8/bin/redis-server .servers/redis7.2.4/bin/redis-server

.servers/valkey/bin/valkey-server:
	micromamba create -y -q -p $(abspath .servers/valkey) -c conda-forge 'valkey-server=9'

.servers/redis%/bin/redis-server:
	micromamba create -y -q -p $(abspath .servers/redis$*) -c conda-forge 'redis-server=$*'

# The newer Pythons that tests/install tries. It also takes them from PATH.
pythons: .servers/python3.12/bin/python3.12 .servers/python3.13/bin/python3.13

.servers/python%:
	micromamba create -y -q -p $(abspath $(@D)/..) -c conda-forge 'python=$(subst python,,$(@F))'

# docker-compose and promtool, which check compose.yaml and the alert rules in tests/ops.
deploy-tools: .servers/deploy/bin/promtool

.servers/deploy/bin/docker-compose:
	micromamba create -y -q -p $(abspath .servers/deploy) -c conda-forge 'docker-compose=5'

# conda-forge's prometheus has no promtool. Debian's is unpacked, since installing it would start a server.
.servers/deploy/bin/promtool: | .servers/deploy/bin/docker-compose
	apt-cache show prometheus >/dev/null 2>&1 || apt-get update -qq
	cd .servers/deploy && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } \
		&& dpkg-deb --fsys-tarfile prom*.deb | tar -x --strip-components 2 ./usr/bin/promtool && rm prom*.deb

# arq holds the main environment to redis-py 5, so version 8 gets one of its own, without the workers.
test-redis-py-8: .venv-redis-py-8/.installed
	.venv-redis-py-8/bin/python -m $(PYTEST) tests/redis \
		--ignore tests/redis/test_durability.py -k "not stale_shard and not fakeredis" $(ARGS)

.venv-redis-py-8/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python $(@D)
	grep -v '^redis==' requirements.lock > $(@D)/constraints.txt
	$(UV) pip install --python $(@D) -c $(@D)/constraints.txt \
		-e . 'redis==8.*' hypothesis pytest pytest-asyncio pytest-timeout pytest-xdist
	@touch $@

# A real model, which `make test-all` leaves out. It needs micromamba and redis-server, and keeps 2 GB in .servers.
test-model: $(VENV)/.everything .servers/llama/bin/llama-server .servers/smollm2/model.gguf
	FARCALL_TEST_STRICT=1 $(BIN)/python -m pytest tests/model/smoke.py $(ARGS)

.servers/llama/bin/llama-server:
	micromamba create -y -q -p $(abspath .servers/llama) -c conda-forge 'llama.cpp=9222=cpu*'

.servers/smollm2/model.gguf: tests/model/convert.py | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python $(@D)/venv
	$(UV) pip install --python $(@D)/venv -c requirements.lock gguf==0.19.0 safetensors==0.8.0 huggingface-hub
	HF_HUB_CACHE=$(@D)/downloads $(@D)/venv/bin/python $< $@

# It pins a jsonschema-rs that is older than the product's, so it has an environment of its own.
schemathesis: .venv-schemathesis/bin/schemathesis

.venv-schemathesis/bin/schemathesis: | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python .venv-schemathesis
	$(UV) pip install --python .venv-schemathesis schemathesis==4.32.5

# Other people's clients. Agent Framework's pins an old ag-ui-protocol, so it has an environment of its own.
stock-python: | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python tests/stock/.venv
	$(UV) pip install --python tests/stock/.venv -r tests/stock/requirements.txt

# The MCP conformance suite needs Node 22, which Debian lacks.
stock-node:
	test "$$(node -p 'parseInt(process.versions.node)')" -ge 22 || test -x tests/stock/.node/bin/node \
		|| micromamba create -y -q -p $(abspath tests/stock/.node) -c conda-forge nodejs=22
	cd tests/stock && PATH="$$PWD/.node/bin:$$PATH" npm ci --no-audit --no-fund --ignore-scripts

check: $(VENV)/.everything check-browser
	$(PIP) check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The TypeScript: lint, types, size, and that the served build and the wire types match their sources.
ifneq ($(shell command -v npm),)
check-browser: $(VENV)/.everything clients/browser/node_modules/.package-lock.json
	cd clients/browser && VENV_PYTHON=$(abspath $(BIN))/python npm run --silent check
else
check-browser:
	@echo "Skipped the TypeScript checks: npm is not on PATH."
endif

clients/browser/node_modules/.package-lock.json: clients/browser/package-lock.json
	cd clients/browser && npm ci --no-audit --no-fund

# Run it after changing dependencies. Pins that still fit stay; `make lock ARGS=--upgrade` moves them.
lock: | $(BIN)/uv
	$(UV) pip compile pyproject.toml --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate -o requirements.lock $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "farcall needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(BIN)/uv: | $(BIN)/python
	@$(PIP) install -q -c requirements.lock uv

$(VENV)/.runtime: pyproject.toml requirements.lock | $(BIN)/python
	@echo "Installing farcall into $(VENV). This takes about a minute, once."
	@$(PIP) install -q -c requirements.lock -e '.[workers]'
	@touch $@

$(VENV)/.everything: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing farcall, its extras and the development tools into $(VENV)."
	@$(UV) pip install --python $(VENV) --no-deps -r requirements.lock -e .
	@touch $@ $(VENV)/.runtime
