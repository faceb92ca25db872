# PG_CONFIG     the server to build for (default: the pg_config on PATH)
# PROFILE       the Cargo profile: release or dev
# DESTDIR       a folder to install under
# WAL2JSON_DIR  where install-wal2json puts its link (default: beside the library)
# LINK_PREFIX   where install links the command and its completions (default: /usr/local)
# FILTER        run only the tests whose names contain one of these words
# SKIP          leave out the tests whose names contain one of these words
# MAJORS        the majors that test-majors runs on (default: 14 16 17 18)
# SERVERS       a folder of those servers: pg14/, pg16/, ... (default: fetch them)
PROFILE ?= release
export PG_CONFIG PROFILE DESTDIR WAL2JSON_DIR SKIP MAJORS SERVERS

# The steps share one target folder, and Cargo is parallel by itself.
.NOTPARALLEL:
.PHONY: demo demo-setup build install install-wal2json uninstall package stage test test-setup test-unit \
	test-build test-run test-plain test-majors lint help

build: ## Build the library and the command
	@scripts/build.sh

demo: demo-setup stage ## Watch walgate at work on a throwaway cluster
	@scripts/demo.sh

demo-setup:
	@scripts/require.sh compiler headers server

install: build ## Install the library, the extension and the command into the server
	@scripts/install.sh
	@scripts/link-cli.sh

install-wal2json: install ## Install, and answer to the plugin name wal2json too
	@scripts/install-wal2json.sh

uninstall: ## Remove what the install targets put in the server
	@scripts/uninstall.sh

package: build ## Make a .deb and a tarball in target/packages/
	@scripts/package.sh

stage: build ## Install into a private copy of the server, for tests
	@scripts/stage.sh

test: test-setup test-unit test-build test-run ## Run the unit tests and the suite

test-setup:
	@scripts/require.sh compiler headers server locales \
		$(foreach peer,wal2json repack postgis,$(if $(findstring $(peer),$(SKIP)),,$(peer))) \
		$(if $(findstring generated::drops,$(SKIP)),,catcheck)

test-unit: ## Run the tests that need no server
	@scripts/test.sh unit $(FILTER)

test-build: stage ## Stage the library and compile the suite
	@scripts/test.sh build

test-run: ## Run the suite as last built, compiling nothing
	@scripts/test.sh run $(FILTER)

test-plain: test-build ## Run the suite with walgate.fast_paths off
	@WALGATE_SETTINGS="walgate.fast_paths=off $$WALGATE_SETTINGS" scripts/test.sh run $(FILTER)

test-majors: ## Run the suite on other PostgreSQL majors, from conda-forge
	@scripts/test-majors.sh $(FILTER)

lint: ## Run rustfmt, clippy and shellcheck
	@scripts/lint.sh

help: ## List the targets and their variables
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-21s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
	@echo && sed -n '1,/^[^#]/s/^# //p' Makefile

include $(wildcard mk/*.mk)
