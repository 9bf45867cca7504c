PREFIX ?= /usr/local
# Some shells leave the ~ of PREFIX=~/.local as it is.
INSTALLED = $(patsubst ~/%,$(HOME)/%,$(PREFIX))
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LIBOS := --manifest-path src/libos/Cargo.toml
CIPHER := --manifest-path bench/cipher/Cargo.toml
PLAIN_CRATES := $(addprefix --package bellows-,vm store mm fs fake)
RACES := --package bellows-vm --package bellows-mm --features bellows-fake/shuttle --test races
LINTERS := $(TARGET)/linters/bin
sources = $(shell git ls-files --cached --others --exclude-standard $(1))

export OCCLUM := $(TARGET)/release/occlum
# The linter and the demo compile the same standard library.
export GOCACHE ?= $(TARGET)/go
SGXEMU := $(TARGET)/release/libsgxemu.so

.PHONY: all demo bench bench-quick test test-product test-crates conformance hardware-check \
  downloads linters lint install dist dist-check clean
.NOTPARALLEL:

all:
	@scripts/setup build
	cargo build --release --locked --workspace $(PARTS)

# The tests' dependencies add features, so a build without them would be compiled over again.
test-product conformance: PARTS := --lib --bins --tests

demo: all
	demos/gcbench/run

bench bench-quick: all
	@scripts/setup packages python3-matplotlib time r-base-core redis-server default-jdk-headless golang-go \
	  postgresql nginx-light gunicorn wrk memcached libmemcached-tools etcd-server apache2-utils \
	  mariadb-server-core mariadb-client-core sysbench python3-sklearn python3-pip curl
	/usr/bin/python3 -m bench $(if $(filter bench-quick,$@),--quick) --output $(TARGET)/$@ $(BENCH_FLAGS)
	$(if $(BENCH_FLAGS),,/usr/bin/python3 -m bench.lend $(if $(filter bench-quick,$@),--rounds 1 --after 32 --data 100) \
	  >$(TARGET)/$@/lend.md && cat $(TARGET)/$@/lend.md)

test: test-product test-crates

test-product: all
	@scripts/setup test
	cargo test --release --locked --workspace --no-fail-fast

# The trusted crates that run without an enclave. They share clippy's build scripts and macros.
test-crates: export CARGO_TARGET_DIR := $(TARGET)/clippy
test-crates:
	@scripts/setup build
	cargo test $(LIBOS) --locked --no-fail-fast $(PLAIN_CRATES)
	cargo test $(LIBOS) --locked $(RACES)

conformance: all
	@scripts/setup conformance
	scripts/conformance $(SGXEMU) $(TARGET)/conformance

hardware-check: all
	@scripts/setup test
	test/hardware-check

# All that the tests, the linters and the selftests would fetch, at once.
downloads:
	@scripts/setup all
	@scripts/setup lint $(TARGET)/linters
	scripts/conformance --fetch $(TARGET)/conformance

linters:
	@scripts/setup lint $(TARGET)/linters

# Clippy has a folder of its own, so that it waits for no build, and does without the enclave.
lint: export CARGO_TARGET_DIR := $(TARGET)/clippy
lint: export BELLOWS_ENCLAVE := /dev/null
lint: export BELLOWS_SGX_MM := /dev/null
lint: linters
	cargo fmt --all --check
	cargo fmt $(LIBOS) --all --check
	cargo fmt $(CIPHER) --check
	cargo clippy $(CIPHER) --locked -- -D warnings
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy $(LIBOS) --locked --workspace -- -D warnings
	cargo clippy $(LIBOS) --locked $(PLAIN_CRATES) --all-targets -- -D warnings
	cargo clippy $(LIBOS) --locked $(RACES) -- -D warnings
	for manifest in Cargo.toml src/libos/Cargo.toml bench/cipher/Cargo.toml; do \
	  $(TARGET)/linters/deny/bin/cargo-deny --manifest-path $$manifest --locked --all-features \
	    check --config deny.toml licenses sources || exit; \
	done
	shellcheck --external-sources $$(git grep --untracked -lE '^#!.*\b(ba)?sh\b' -- ':!*.rs' ':!*.md')
	clang-format --dry-run --Werror $(call sources,'*.c' '*.h')
	printf '%s\n' $(call sources,'*.c') | xargs -P "$$(nproc)" -n 4 sh -c \
	  'clang-tidy --quiet "$$@" -- -Isrc/pal/capi/include -Isrc/lib/suvm-c/include -Isrc/lib/regions-c/include $$(cat test/programs/compile_flags.txt)' -
	$(LINTERS)/ruff check --no-cache $(call sources,'*.py')
	$(LINTERS)/ruff format --no-cache --check $(call sources,'*.py')
	$(LINTERS)/python -m mypy --strict --cache-dir $(TARGET)/mypy $(call sources,'*.py')
	test -z "$$(gofmt -l $(call sources,'*.go'))"
	printf '%s\n' $(call sources,'*.go') | CGO_ENABLED=0 xargs -n 1 go vet
	javac -Xlint:all -Werror -d $(TARGET)/java $(call sources,'*.java')
	NODE_PATH=/usr/share/nodejs eslint --format unix --no-eslintrc --config demos/node/eslintrc.json $(call sources,'*.js')
	tsc --allowJs --noEmit --strict --target es2020 --typeRoots demos/node $(call sources,'*.js')
	Rscript -e 'found <- lintr::lint_dir("demos"); print(found); quit(status = length(found) > 0)'

install: all
	scripts/install $(TARGET)/release "$(DESTDIR)$(INSTALLED)"

dist: all
	@scripts/setup packages dpkg-dev
	scripts/dist $(TARGET)/release $(TARGET)/dist

dist-check: dist
	scripts/dist-check $(TARGET)/release $(TARGET)/dist

clean:
	cargo clean
	cargo clean $(LIBOS)
