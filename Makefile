PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# What evalkit itself needs, without the tools of development.
RUNNABLE := $(INSTALLED:.installed=.runnable)
SERVING := .venv-serve/.installed

.PHONY: install demo nightly test test-slow test-servers test-kubernetes soak bench lint format lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock --editable .
	touch $@ $(RUNNABLE)

$(RUNNABLE): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

# The small model's server has an environment of its own, since evalkit does not need PyTorch.
# It has no torchvision: PyPI's does not load beside a CPU build, and stops the server from starting.
$(SERVING):
	$(PYTHON) -m venv .venv-serve
	.venv-serve/bin/pip install --quiet --no-compile torch==2.13.0 'transformers[serving]' \
		pillow requests num2words
	touch $@

demo:
	@$(MAKE) --no-print-directory --jobs 2 $(RUNNABLE) $(if $(EVALKIT_BASE_URL),,$(SERVING))
	$(BIN)/python -m scripts.demo

nightly: $(RUNNABLE)
	@$(BIN)/python -m scripts.nightly

# Tests mostly wait for containers, so more workers than cores finish sooner.
WORKERS ?= 4
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

test-slow: $(INSTALLED) $(SERVING)
	$(BIN)/pytest -m slow

# Real server front ends. Two of the packages install a command named `smg`, so they are kept apart.
SERVERS := .venv-servers
$(SERVERS)/tokenspeed/.installed: PINS = tokenspeed-smg==1.13.0.post20261027 \
	tokenspeed-smg-grpc-proto==0.4.28.post20261027
$(SERVERS)/routers/.installed: PINS = vllm-router==0.1.17 sglang-router==0.3.2
$(SERVERS)/litellm/.installed: PINS = 'litellm[proxy]==1.108.22'
$(SERVERS)/converter/.installed: PINS = gguf==0.19.0 huggingface-hub==2.8.0
$(SERVERS)/%/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile $(PINS)
	touch $@

# One program out of vLLM's wheel, which needs neither PyTorch nor a GPU.
$(SERVERS)/vllm/vllm-rs: | $(INSTALLED)
	$(BIN)/pip download --quiet --no-deps --only-binary :all: --dest $(@D)/wheel vllm==0.36.0
	unzip -qjoDD $(@D)/wheel/vllm-*.whl vllm/vllm-rs -d $(@D)
	chmod +x $@
	rm -r $(@D)/wheel

$(SERVERS)/llama/bin/llama-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(SERVERS)/llama \
		--override-channels --channel conda-forge 'llama.cpp=9222=cpu*'

$(SERVERS)/smollm2.gguf: | $(SERVERS)/converter/.installed
	$(SERVERS)/converter/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json \
		model.safetensors tokenizer.json tokenizer_config.json --local-dir $(SERVERS)/model
	$(SERVERS)/converter/bin/python tests/servers/to_gguf.py $(SERVERS)/model $@.new
	mv $@.new $@
	rm -r $(SERVERS)/model

test-servers: $(INSTALLED) $(addprefix $(SERVERS)/,tokenspeed/.installed routers/.installed \
		litellm/.installed vllm/vllm-rs llama/bin/llama-server smollm2.gguf)
	$(BIN)/pytest -m servers tests/servers

# On the current kubeconfig's cluster. docs/development.md says which images its nodes need.
test-kubernetes: $(INSTALLED)
	$(BIN)/pytest -m kubernetes --numprocesses 2 --dist worksteal

soak: $(INSTALLED)
	$(BIN)/pytest -m soak --numprocesses 3 tests/faults

# Each peer has an environment of its own. Harbor needs Python 3.12.
PEER_PYTHON ?= python3.12
.venv-peers/lm_eval: PACKAGES = 'lm-eval[api]'
.venv-peers/inspect: PACKAGES = inspect-ai openai
.venv-peers/harbor: PACKAGES = harbor
.venv-peers/%:
	$(PEER_PYTHON) -m venv $@.new
	$@.new/bin/pip install --quiet --compile $(PACKAGES)
	ln -s $*.new/bin/$* $@

LM_EVAL ?= $(CURDIR)/.venv-peers/lm_eval
INSPECT ?= $(CURDIR)/.venv-peers/inspect
HARBOR ?= $(CURDIR)/.venv-peers/harbor

bench: $(INSTALLED) $(patsubst $(CURDIR)/%,%,$(LM_EVAL) $(INSPECT) $(HARBOR))
	$(BIN)/python -m compileall -q evalkit
	LM_EVAL=$(LM_EVAL) INSPECT=$(INSPECT) HARBOR=$(HARBOR) $(BIN)/python -m bench $(PARTS)

# The tools that check the viewer's scripts. evalkit itself needs no Node.js.
SCRIPT_TOOLS := node_modules/.package-lock.json
$(SCRIPT_TOOLS): package-lock.json
	npm ci --silent --no-audit --no-fund

lint: $(INSTALLED) $(SCRIPT_TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/biome ci --error-on-warnings
	node_modules/.bin/tsc

format: $(INSTALLED) $(SCRIPT_TOOLS)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	node_modules/.bin/biome check --write

lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev pyproject.toml --output-file requirements.lock
