# SECTIONS   any of: stream routes unsent race growth latency memory undo load rules whole-rows alerts mesh (default: all)
# REPEATS    rounds of interleaved runs
# SCALE      multiplies the size of every workload
# WORKLOADS  only these workloads
# READERS    only these readers, and the floor
# RECORD     if set, also replaces the figures in bench/results/ and docs/performance.md
export REPEATS SCALE WORKLOADS READERS RECORD

.PHONY: bench bench-setup bench-build bench-run

bench: bench-setup bench-build bench-run ## Measure walgate beside the other output plugins

BENCH_PYTHON = $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)/clients/requirements-bench

bench-setup:
	@$(MAKE) -s $(BENCH_PYTHON)/installed
	@bench/run.sh setup

bench-build: stage ## Stage the library and compile the benchmark
	@bench/run.sh build

bench-run: ## Run the benchmark as last built, compiling nothing
	@WALGATE_PYTHON=$(BENCH_PYTHON)/bin/python bench/run.sh run $(SECTIONS)
