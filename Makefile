# PG_CONFIG  the server to build for (default: the pg_config on PATH)
# PROFILE    the Cargo profile: release or dev
# DESTDIR    a folder to install under
# FILTER     run only the tests whose names contain one of these words
PROFILE ?= release
export PG_CONFIG PROFILE DESTDIR

# The steps share one target folder, and Cargo is parallel by itself.
.NOTPARALLEL:
.PHONY: build install stage test test-unit test-build test-run help

build: ## Build the library
	@scripts/build.sh

install: build ## Install the library and the extension into the server
	@scripts/install.sh

stage: build ## Install into a private copy of the server, for tests
	@scripts/stage.sh

test: test-unit test-build test-run ## Run the unit tests and the suite

test-unit: ## Run the tests that need no server
	@scripts/test.sh unit $(FILTER)

test-build: stage ## Stage the library and compile the suite
	@scripts/test.sh build

test-run: ## Run the suite as last built, compiling nothing
	@scripts/test.sh run $(FILTER)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include $(wildcard mk/*.mk)
