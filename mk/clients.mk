# Real clients of wal2json and pgoutput, and real migration tools, at pinned versions. They are fetched once, into the checkout.

CLIENTS := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)/clients
NODE_MODULES := clients/node_modules/.package-lock.json
PYTHON := examples bench/client.py clients/debezium.py clients/django_shop clients/alembic_shop

.PHONY: test-clients lint-clients

test-clients: stage $(CLIENTS)/requirements/installed $(CLIENTS)/requirements-debezium/installed $(CLIENTS)/requirements-orms/installed $(CLIENTS)/pgcopydb/installed $(CLIENTS)/prometheus/installed $(NODE_MODULES) ## Run real clients and monitors, and the example consumer
	@scripts/require.sh wal2json catcheck java:default-jre-headless
	@WALGATE_CLIENTS=$(CLIENTS) scripts/with-stage.sh \
		cargo test --package walgate-tests --test clients -- --test-threads=4 $(FILTER)

lint-clients: $(CLIENTS)/requirements-lint/installed $(NODE_MODULES) ## Run ruff, mypy and eslint
	$(CLIENTS)/requirements-lint/bin/ruff check --no-cache $(PYTHON)
	$(CLIENTS)/requirements-lint/bin/ruff format --no-cache --check $(PYTHON)
	$(CLIENTS)/requirements-lint/bin/mypy --strict --cache-dir $(CLIENTS)/mypy examples bench/client.py
	cd clients && npx --no-install eslint

$(CLIENTS)/%/installed: clients/%.txt
	@scripts/require.sh python3:python3-venv
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps -r $<
	@touch $@

$(CLIENTS)/pgcopydb/installed:
	mkdir -p $(@D)
	cd $(@D) && apt-get -qq download pgcopydb=0.10-1 && dpkg --extract pgcopydb_*.deb .
	@touch $@

$(CLIENTS)/prometheus/installed:
	mkdir -p $(@D)
	cd $(@D) && apt-get -qq download prometheus prometheus-sql-exporter && for deb in *.deb; do dpkg --extract $$deb .; done
	@touch $@

$(NODE_MODULES): clients/package-lock.json
	@scripts/require.sh npm:npm
	cd clients && npm ci --loglevel=error --ignore-scripts --no-audit --no-fund
