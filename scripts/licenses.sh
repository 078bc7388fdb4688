#!/bin/sh
# Gathers the licences of all that a release holds: scripts/licenses.sh FOLDER
set -eu
mkdir -p "$1"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

# gather NAME FOLDER fails if FOLDER has no licence.
gather() {
	mkdir -p "$out/$1"
	find "$2/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname patents \
		-o -iname 'thirdparty*' -o -iname 'e[dp]l-v*' \) -exec install -m 644 -t "$out/$1" {} +
	! rmdir "$out/$1" 2>/dev/null
}

unlicensed() {
	echo "warning: $1 comes with no licence file" >&2
	echo "$1" >>"$out/UNLICENSED"
}

gather zenoh-c .deps/zenoh-c-1.7.2/licenses || unlicensed zenoh-c

# Debian keeps Go's licence apart from GOROOT.
goroot=$(go env GOROOT)
gather go/std "$goroot" || install -D -m 644 "/usr/share/doc/golang-${goroot##*/go-}-go/copyright" "$out/go/std/LICENSE"

modules=$(go list -tags release -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/sluice)
echo "$modules" | sort -u | while read -r module folder; do
	gather "go/$module" "$folder" || unlicensed "$module"
done

web=console/web
packages=$(PATH=$PWD/.deps/bin:$PATH npm --prefix $web ls --omit=dev --all --parseable)
echo "$packages" | tail -n +2 | while read -r folder; do
	package=${folder#*/web/node_modules/}
	gather "npm/$package" "$web/node_modules/$package" || unlicensed "$package"
done
