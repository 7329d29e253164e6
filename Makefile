PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal
TOOLS := .tools/bin

.PHONY: demo test test-all test-lowest test-python test-install lint soak bench

# Saves and loads a checkpoint. `make demo URL=s3://bucket/prefix` runs there.
demo: $(VENV)/demo.installed
	@$(BIN)/python examples/demo.py $(if $(URL),"$$URL")

# The tests that need nothing heavy.
test: $(VENV)/test.installed $(TOOLS)/zstd
	$(PYTEST)

# Adds four more S3 servers, torch, TensorFlow, pandas, zarr, Dask and the other real peers.
test-all: test $(VENV)/test-all.installed $(addprefix $(TOOLS)/,minio garage weed rclone)
	$(PYTEST) --heavy -m heavy

# `make test` on the oldest dependencies that pyproject.toml allows.
test-lowest: $(TOOLS)/zstd
	$(PYTHON) -m venv .venv-lowest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > .venv-lowest/pins.txt
	.venv-lowest/bin/python -m pip install --quiet -r .venv-lowest/pins.txt -r requirements/test.txt -e .
	.venv-lowest/bin/python -m pytest -q -n 2 --dist worksteal

# `make test` on another Python: `make test-python PYTHON=python3.14t`.
test-python: OTHER = .venv-$(notdir $(PYTHON))
test-python: $(TOOLS)/zstd
	$(PYTHON) -m venv $(OTHER)
	$(OTHER)/bin/python -m pip install --quiet --only-binary safetensors -r requirements/test.txt -e .
	$(OTHER)/bin/python -m pytest -q -n 2 --dist worksteal

# Installs a wheel, and the last commit by its git URL, and uses each from another directory.
test-install:
	.ci/check-install $(PYTHON)

lint: $(VENV)/test-all.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/test-all.installed $(TOOLS)/minio
	$(BIN)/python -m pytest -q --heavy --soak -m soak

# `make bench ARGS="read write --rounds 3"`; `ARGS=--help` lists the options.
bench: $(VENV)/bench.installed $(TOOLS)/minio $(TOOLS)/s5cmd $(TOOLS)/aws
	$(BIN)/python -m benchmarks --json benchmark-results.json $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/bench.installed: benchmarks/requirements.txt $(VENV)/test-all.installed
	$(PIP) -r $< -r requirements/test-all.txt
	@touch $@

$(VENV)/%.installed: requirements/%.txt $(wildcard requirements/*.txt) pyproject.toml | $(BIN)/python
	$(PIP) -r $< -e .
	@touch $@

# A program on PATH is used as it is; otherwise it comes from conda-forge.
define provide
	@mkdir -p $(TOOLS)
	@command -v $(@F) >/dev/null || command -v micromamba >/dev/null || \
		{ echo "Install $(@F), or micromamba so that it can be fetched from conda-forge."; exit 1; }
	command -v $(@F) || micromamba create --quiet --yes -p $(CURDIR)/.tools/$(@F) -c conda-forge $(1)
	@ln -sf "$$(command -v $(@F) || echo ../$(@F)/bin/$(@F))" $@
endef

$(TOOLS)/minio:
	$(call provide,minio-server)

$(TOOLS)/garage:
	$(call provide,garage)

$(TOOLS)/weed:
	$(call provide,seaweedfs)

$(TOOLS)/rclone:
	$(call provide,rclone)

$(TOOLS)/zstd:
	$(call provide,zstd)

$(TOOLS)/s5cmd:
	$(call provide,s5cmd)

# It pins botocore, and so needs an environment of its own.
$(TOOLS)/aws:
	$(PYTHON) -m venv .tools/aws
	.tools/aws/bin/python -m pip install --quiet awscli
	@mkdir -p $(TOOLS)
	ln -sf ../aws/bin/aws $@
