# Checks that are too slow for the suite.
ROUNDS ?= 100
FUZZ_SECONDS ?= 300
.PHONY: test-release test-upgrade test-packages test-faults test-migrations test-mesh test-large test-valgrind test-discard-caches debug-server fuzz

test-release: FUZZ_SECONDS = 20
test-release: test test-plain test-majors test-clients test-mesh test-large test-upgrade test-packages fuzz ## Run all that CI leaves out for time

test-upgrade: ## Test the upgrade from a build of each earlier release
	@checks/upgrade.sh

test-packages: ## Install into the machine's own server in each way, and remove again (as root)
	@scripts/require.sh dpkg-shlibdeps:dpkg-dev git:git
	@.ci/packages.sh

test-faults: test-build ## Run the fault test for ROUNDS rounds, and print its counts
	@WALGATE_FAULT_ROUNDS=$(ROUNDS) scripts/test.sh run faults::storm --nocapture

test-migrations: test-build ## Check as_of and rescue under generated migrations, with ROUNDS seeds for each test
	@WALGATE_MIGRATION_ROUNDS=$(ROUNDS) scripts/test.sh run rescue::generated::the_past rescue::generated::drops::ddl_is whole::generated

test-mesh: test-build ## Run the mesh's convergence test for ROUNDS rounds, on mixed majors
	@checks/mesh.sh $(ROUNDS)

test-large: stage ## Test transactions and values of about a gigabyte
	@scripts/with-stage.sh cargo test --package walgate-tests --test large -- --test-threads=1 $(FILTER)

test-valgrind: test-build ## Run the suite with its servers under valgrind
	@scripts/with-stage.sh checks/valgrind.sh $(FILTER)

test-discard-caches: test-build ## Run the suite with debug_discard_caches, on a debug server
	@checks/discard-caches.sh $(FILTER)

debug-server: ## Build a server with assertions from the PostgreSQL source in SOURCE
	@checks/build-server.sh "$(SOURCE)"

fuzz: ## Fuzz the parsers that need no server for FUZZ_SECONDS
	@checks/fuzz.sh $(FUZZ_SECONDS)
