PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest -q --strict-markers -n auto --dist worksteal

.PHONY: demo quick lint quick-tests test matrix assurance prove boot field recovery rust bench bench-growth bench-mbedtls bench-masking bench-rtos bench-sfi soak sweep sweep-sfi module monitor bench-domains bench-enclaves example-domains example-enclaves sample parts npm toolchains python-tools

demo:
	@scripts/install-packages $(PYTHON)
	@scripts/install-packages $(PYTHON) qemu-system-arm || echo "Going on without QEMU."
	@$(MAKE) --no-print-directory $(VENV)/product
	$(BIN)/casehard demo

quick: python-tools
	@$(MAKE) --no-print-directory --jobs=2 --output-sync lint quick-tests

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick-tests: $(VENV)/tools
	$(PYTEST) -m "not toolchain and not matrix"

# The quick tests have a run of their own, where no other test can have built an image for them.
test: quick toolchains
	$(PYTEST) -m "toolchain and not matrix"

matrix: toolchains
	$(PYTEST) -m matrix

assurance: toolchains
	$(BIN)/python -m bench.explorer
	$(BIN)/python -m bench.soundness --programs 1000000 --manifests 6000
	$(BIN)/python -m bench.elf_headers 1500

bench: toolchains
	$(BIN)/python -m bench.costs

bench-growth: toolchains
	$(BIN)/python -m bench.growth

bench-mbedtls: toolchains
	$(BIN)/python -m bench.mbedtls

bench-masking: toolchains
	$(BIN)/python -m bench.masking

bench-rtos: toolchains
	$(BIN)/python -m bench.rtos

bench-sfi: toolchains
	$(BIN)/python -m bench.sfi.costs

sweep-sfi: toolchains
	$(BIN)/python -m bench.sfi.sweep $(SWEEP)

module: toolchains
	$(BIN)/python -m bench.sfi.modules

example-domains: toolchains
	$(BIN)/python -m bench.domains.example

bench-domains: toolchains
	$(BIN)/python -m bench.domains.costs

example-enclaves: toolchains
	$(BIN)/python -m bench.enclaves.example

bench-enclaves: toolchains
	$(BIN)/python -m bench.enclaves.costs

monitor: toolchains
	$(BIN)/python -m scripts.build_monitor

soak: toolchains
	$(BIN)/python -m bench.rtos soak $(BOARDS)
	$(BIN)/python -m bench.rtos landings

sweep: toolchains
	$(BIN)/python -m bench.sweep $(SWEEP)

field: toolchains npm
	$(BIN)/python -m bench.field $(IMAGES)

boot: toolchains
	$(BIN)/python -m bench.boot $(BOOT)

recovery: toolchains
	$(BIN)/python -m bench.recovery

prove: toolchains npm
	$(BIN)/python -m bench.proofs $(PROOFS)

rust: toolchains
	$(BIN)/python -m bench.rust $(PROFILES)

sample: toolchains
	$(BIN)/python -m corpus.build casehard/cli/demo/sample.elf

parts: toolchains
	$(BIN)/python -m scripts.extract_parts

npm:
	@command -v npm >/dev/null || scripts/install-packages $(PYTHON) npm

toolchains: python-tools
	@scripts/install-packages $(PYTHON) $$(cat corpus/packages.txt)
	@command -v cargo >/dev/null || scripts/install-packages $(PYTHON) cargo-web

python-tools:
	@scripts/install-packages $(PYTHON)
	@$(MAKE) --no-print-directory $(VENV)/tools

$(VENV)/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -e .
	touch $@

$(VENV)/tools: $(VENV)/product
	$(PIP) -e '.[prove,test]'
	touch $@
