# Each target fetches what it needs into .deps/. See CONTRIBUTING.md.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -X github.com/sluice-bridge/sluice/node.Version=$(VERSION)
WEB     := console/web
BUNDLE  := console/bundle/index.html
NPM     := PATH="$(CURDIR)/.deps/bin:$$PATH" npm --prefix $(WEB)

.PHONY: build types release install package test-image demo test test-broker test-brokers race lint soak bench fuzz deps clean

build: $(BUNDLE) ## bin/sluice
	@scripts/deps.sh zenoh
	go build -ldflags '$(LDFLAGS)' -o bin/sluice ./cmd/sluice

$(WEB)/node_modules/.package-lock.json: $(WEB)/package-lock.json
	@scripts/deps.sh node
	$(NPM) ci --no-audit --no-fund --loglevel=error

$(BUNDLE): $(WEB)/node_modules/.package-lock.json $(shell find $(WEB)/src -type f)
	@scripts/deps.sh node
	$(NPM) run --silent build

types: ## the console's TypeScript types, from the Go ones
	@scripts/deps.sh zenoh
	go test -count=1 ./console -run '^TestTypeScriptTypes$$' -update

PREFIX  ?= /usr/local
RELEASE := bin/release

release: $(BUNDLE)
	@scripts/deps.sh zenoh node
	scripts/release.sh $(RELEASE) '$(LDFLAGS)'

install: release ## PREFIX/bin/sluice, with its library in PREFIX/lib/sluice
	scripts/install.sh $(RELEASE) "$(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package: release ## a .tar.gz and a .deb in dist/
	@scripts/package.sh $(RELEASE) '$(VERSION)'

test-image: ## the Dockerfile and the .deb, in containers; needs root
	@scripts/deps.sh zenoh mosquitto buildah
	scripts/base-images.sh
	go test -count=1 -timeout 30m -v -tags image ./test/shipping -run '^TestContainer'

demo: build ## a broker, Sluice and a simulated fleet, until Ctrl-C
	@scripts/deps.sh mosquitto redis
	@go build -o bin/demo ./test/demo
	@exec bin/demo

deps: ## all that the tests need
	@scripts/deps.sh zenoh mosquitto mosquitto-websocket redis postgres node chromium supabase-lite compose promtool

test: deps $(BUNDLE) ## every test, on real servers
	go test -count=1 -timeout 15m ./...

test-broker: ## which guarantees hold on the test broker at BROKER; BACKLOG, RETAINED and ONLY may be set
	@scripts/deps.sh zenoh
	@go run ./test/conformance -broker '$(BROKER)' -only '$(ONLY)' $(if $(BACKLOG),-backlog $(BACKLOG)) $(if $(RETAINED),-retained $(RETAINED))

test-brokers: ## the same suite on RabbitMQ and nats-server
	@scripts/deps.sh zenoh rabbitmq nats
	go test -count=1 -tags brokers ./test/conformance -run '^Test(RabbitMQ|NATS)$$'

race: ## the message path under the race detector, with the binaries that its tests start
	@scripts/deps.sh zenoh mosquitto mosquitto-websocket redis postgres node supabase-lite
	go test -count=1 -timeout 15m -race ./delivery/... ./bridge/... ./policy/route ./node ./test/e2e ./test/soak

# A cache shared between checkouts holds their paths, and fails the run once one of them is gone.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.deps/lint-cache
lint: $(WEB)/node_modules/.package-lock.json
	@scripts/deps.sh zenoh golangci-lint
	go vet ./...
	.deps/bin/golangci-lint run --build-tags image,brokers
	cd test/shipping/manifests && ../../../.deps/bin/golangci-lint run
	$(NPM) run --silent lint
	$(NPM) run --silent check

FAULTS ?= 1000
soak: ## the fault test at length; FAULTS and SEED may be set
	@scripts/deps.sh zenoh mosquitto
	go test -count=1 -timeout 0 -parallel 4 -v ./test/soak -run '^TestFaults$$' -faults $(FAULTS) -seed $(or $(SEED),$$(date +%s))

bench: deps build ## every figure of docs/performance.md; ONLY picks sections
	go run ./test/bench $(if $(ONLY),-only $(ONLY))

FUZZTIME ?= 20s
fuzz: ## each fuzz target for FUZZTIME
	@scripts/deps.sh zenoh
	@git grep -oP '^func \KFuzz\w+' -- '*_test.go' | while IFS=: read -r file target; do \
		go test ./$$(dirname $$file) -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) || exit 1; done

clean:
	rm -rf bin dist
