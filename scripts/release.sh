#!/bin/sh
# Builds a folder that runs from anywhere: scripts/release.sh FOLDER LDFLAGS
set -eu
umask 022
release=$1

rm -rf "$release"
# With the old tag, DT_RPATH, our libzenohc wins over one on LD_LIBRARY_PATH, where ROS 2 puts its own.
CGO_ENABLED=1 go build -tags release -trimpath -ldflags "$2 -s -w -extldflags=-Wl,--disable-new-dtags" -o "$release/bin/sluice" ./cmd/sluice
install -D -m 644 .deps/zenoh-c-1.7.2/lib/libzenohc.so "$release/lib/libzenohc.so"
install -m 644 LICENSE "$release/"
install -D -m 644 -t "$release/recipes" recipes/*.json recipes/*.toml
scripts/licenses.sh "$release/licenses"
