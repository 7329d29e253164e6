PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := .tools/bin
UV := $(TOOLS)/uv
# More workers than two cores, since tests also wait for servers.
PYTEST := -m pytest -q -n 3 --dist worksteal

export UV_PYTHON_DOWNLOADS := never
export UV_SYSTEM_CERTS := true
# Installing compiles nothing. Python compiles the modules that it imports, and must keep them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-lowest test-python test-install lint servers soak bench

# Saves and loads a checkpoint. `make demo URL=s3://bucket/prefix` runs there.
demo: $(VENV)/demo.installed
	@$(BIN)/python examples/demo.py $(if $(URL),"$$URL")

# The tests that need nothing heavy.
test: $(VENV)/test.installed $(TOOLS)/zstd
	$(BIN)/python $(PYTEST)

# Adds four more S3 servers, Azurite, torch, TensorFlow, pandas, zarr, Dask and the other real peers.
test-all: test $(VENV)/test-all.installed servers
	$(BIN)/python $(PYTEST) --heavy -m heavy

# On the oldest dependencies that pyproject.toml allows: the light tests of the code that calls them.
test-lowest: USERS = s3 http web cli fsspec_face fsspec_backend faces tensors writers/test_compression.py \
	cache/test_disk_cache.py test_docs.py test_package.py
test-lowest: $(UV) $(TOOLS)/zstd
	$(UV) venv --quiet --clear --python $(PYTHON) .venv-lowest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > .venv-lowest/pins.txt
	$(call install,.venv-lowest) -r .venv-lowest/pins.txt -r requirements/test.txt -e .
	.venv-lowest/bin/python $(PYTEST) $(addprefix tests/,$(USERS))

# `make test` on another Python: `make test-python PYTHON=python3.14t`.
test-python: OTHER = .venv-$(notdir $(PYTHON))
test-python: $(UV) $(TOOLS)/zstd
	$(UV) venv --quiet --clear --python $(PYTHON) $(OTHER)
	$(call install,$(OTHER)) --only-binary safetensors -r requirements/test.txt -e .
	$(OTHER)/bin/python $(PYTEST)

# Installs a wheel, and the last commit by its git URL, and uses each from another directory.
test-install: $(UV)
	.ci/check-install $(PYTHON) $(abspath $(UV))

lint: $(VENV)/test-all.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/test-all.installed $(TOOLS)/minio
	$(BIN)/python -m pytest -q --heavy --soak -m soak

# `make bench ARGS="read write --rounds 3"`; `ARGS=--help` lists the options.
bench: $(VENV)/bench.installed $(TOOLS)/minio $(TOOLS)/azurite-blob $(TOOLS)/s5cmd $(TOOLS)/aws
	$(BIN)/python -m benchmarks --json benchmark-results.json $(ARGS)

servers: $(addprefix $(TOOLS)/,minio garage weed rclone azurite-blob)

install = $(UV) pip install --quiet --python $(1)/bin/python

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv
	@mkdir -p $(TOOLS)
	ln -sf ../uv/bin/uv $@

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --seed --python $(PYTHON) $(VENV)

$(VENV)/%.installed: requirements/%.txt $(wildcard requirements/*.txt) pyproject.toml | $(BIN)/python $(UV)
	$(call install,$(VENV)) -r $< -e .
	@touch $@

$(VENV)/test-all.installed: | $(VENV)/torch.installed

# By pip, so that a CPU build which pip is set up to find spares gigabytes of CUDA.
$(VENV)/torch.installed: requirements/test-all.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --no-deps $$(grep '^torch==' $<)
	@touch $@

$(VENV)/bench.installed: benchmarks/requirements.txt $(VENV)/test-all.installed
	$(call install,$(VENV)) --compile-bytecode -r $< -r requirements/test-all.txt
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

# Microsoft's emulator of Azure's storage. Later releases need more than Node 20.
$(TOOLS)/azurite-blob:
	@command -v npm >/dev/null || { echo "Install Node.js 20 or later, for Azurite."; exit 1; }
	@mkdir -p $(TOOLS) .tools/azurite
	npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts \
		--prefix .tools/azurite azurite@3.35.0
	ln -sf ../azurite/node_modules/.bin/azurite-blob $@

# It pins botocore, and so needs an environment of its own.
$(TOOLS)/aws: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/aws
	$(call install,.tools/aws) --compile-bytecode awscli
	ln -sf ../aws/bin/aws $@
