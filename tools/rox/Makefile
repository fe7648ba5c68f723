# SPDX-License-Identifier: GPL-2.0

PREFIX ?= /usr/local
CARGO_TARGET_DIR ?= target

rox = $(CARGO_TARGET_DIR)/release/rox
share = $(DESTDIR)$(PREFIX)/share

.PHONY: all install

all:
	cargo build --locked --release

# This does not build, as root may have no toolchain.
install:
	install -Dm 755 -t "$(DESTDIR)$(PREFIX)/bin" "$(rox)"
	install -d "$(share)/man/man1" "$(share)/bash-completion/completions" \
		"$(share)/zsh/site-functions" "$(share)/fish/vendor_completions.d"
	"$(rox)" manual "$(share)/man/man1"
	"$(rox)" completions bash >"$(share)/bash-completion/completions/rox"
	"$(rox)" completions zsh >"$(share)/zsh/site-functions/_rox"
	"$(rox)" completions fish >"$(share)/fish/vendor_completions.d/rox.fish"
