#!/bin/sh
# Makes the named dependencies available under .deps/: programs in .deps/bin,
# zenoh-c in .deps/zenoh-c-VERSION. For each it tries, in order, what is already
# installed, conda-forge, then Debian's package (as root) or the makers' release.
#
#   scripts/deps.sh zenoh mosquitto redis postgres node supabase-lite chromium compose promtool golangci-lint rabbitmq nats buildah
set -eu

deps=$(cd "$(dirname "$0")/.." && pwd)/.deps
zenoh_version=1.7.2
lint_version=2.12.2
rabbitmq_version=4.2.5
nats_version=2.15.0
PATH=$PATH:/usr/local/sbin:/usr/sbin:/usr/libexec/docker/cli-plugins:/usr/lib/docker/cli-plugins
mkdir -p "$deps/bin"
missing=

# conda_install NAME SPEC installs SPEC into .deps/conda/NAME.
conda_install() {
	for tool in micromamba mamba conda; do
		command -v $tool >/dev/null || continue
		echo "Fetching $2 from conda-forge with $tool" >&2
		$tool create --quiet --yes --prefix "$deps/conda/$1" --override-channels --channel conda-forge "$2" >&2 && return
	done
	return 1
}

apt_install() {
	[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
	echo "Installing $* with apt-get" >&2
	apt-get update -qq >&2 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >&2
}

# usable PATH rejects programs that are too old, or that only share the name.
usable() {
	case $(basename "$1") in
	node) "$1" -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' ;;
	golangci-lint) "$1" help | grep -q formatters ;;
	docker-compose) "$1" config --help | grep -q -e --format ;;
	mosquitto) "$1" -h | grep -q 'version 2\.' ;;
	postgres) "$1" --version | grep -Eq 'PostgreSQL\) (1[5-9]|[2-9][0-9])' ;;
	esac 2>/dev/null
}

# link NAME PROGRAM... links programs into .deps/bin from the first folder that has them all.
link() {
	folders="$deps/conda/$1/bin:$deps/conda/$1/sbin:$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH"
	shift
	old_ifs=$IFS
	IFS=:
	for folder in $folders; do
		IFS=$old_ifs
		[ "$folder" != "$deps/bin" ] || continue
		for each; do [ -x "$folder/$each" ] || continue 2; done
		usable "$folder/$1" || continue
		for each; do ln -sf "$folder/$each" "$deps/bin/$each"; done
		return 0
	done
	return 1
}

# program NAME CONDA_SPEC DEBIAN_PACKAGES PROGRAM...; "-" stands for no package.
program() {
	name=$1 spec=$2 packages=$3
	shift 3
	[ -x "$deps/bin/$1" ] && return
	link "$name" "$@" && return
	[ "$spec" != - ] && conda_install "$name" "$spec" && link "$name" "$@" && return
	# shellcheck disable=SC2086 # a list of packages
	[ "$packages" != - ] && apt_install $packages && link "$name" "$@" && return
	advice=
	[ "$packages" = - ] || advice="sudo apt-get install $packages"
	[ "$spec" = - ] || advice="${advice:+$advice, or }put micromamba on PATH and it is fetched ($spec)"
	[ "$name" != node ] || advice="$advice; version 20 or later, which Debian 12 and Ubuntu 24.04 lack"
	case $missing in *" $name: "*) return ;; esac
	missing="$missing
  $name: $advice"
}

# zenoh_from PREFIX copies zenoh-c from PREFIX. Struct sizes depend on the build,
# so the headers and the library always come from one place.
zenoh_from() {
	grep -qs "ZENOH_C \"$zenoh_version\"" "$1/include/zenoh_configure.h" || return 1
	grep -q Z_FEATURE_UNSTABLE_API "$1/include/zenoh_configure.h" && [ -f "$1/lib/libzenohc.so" ] || return 1
	mkdir -p "$zenoh/include" "$zenoh/lib" "$zenoh/licenses"
	cp "$1"/include/zenoh*.h "$zenoh/include/"
	package=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$1"/conda-meta/libzenohc-*.json 2>/dev/null) || true
	for licenses in "$package/info/licenses" "$1/licenses"; do
		[ ! -d "$licenses" ] || cp -R "$licenses/." "$zenoh/licenses/"
	done
	cp "$1/lib/libzenohc.so" "$zenoh/lib/"
}

zenoh_release() {
	command -v curl >/dev/null && command -v unzip >/dev/null || return 1
	archive=zenoh-c-$zenoh_version-$(uname -m)-unknown-linux-gnu-standalone.zip
	echo "Fetching $archive from Eclipse Zenoh's releases" >&2
	curl --fail --silent --show-error --location --output "$deps/$archive" \
		"https://github.com/eclipse-zenoh/zenoh-c/releases/download/$zenoh_version/$archive" &&
		unzip -qo "$deps/$archive" -d "$deps/zenoh-release"
}

zenoh() {
	zenoh=$deps/zenoh-c-$zenoh_version
	[ -f "$zenoh/lib/libzenohc.so" ] && return
	if [ -n "${ZENOH_PREFIX:-}" ]; then
		zenoh_from "$ZENOH_PREFIX" || missing="$missing
  zenoh-c $zenoh_version, with its unstable API: ZENOH_PREFIX does not hold it in include/ and lib/; correct that variable, or unset it"
		return
	fi
	for prefix in "${CONDA_PREFIX:-/usr}" /usr/local /usr; do
		zenoh_from "$prefix" && return
	done
	conda_install zenoh "libzenohc=$zenoh_version" && zenoh_from "$deps/conda/zenoh" && return
	zenoh_release && zenoh_from "$deps/zenoh-release" && return
	missing="$missing
  zenoh-c $zenoh_version: put micromamba (or curl and unzip) on PATH and it is fetched, or unpack its standalone release and set ZENOH_PREFIX to that folder"
}

need_node() { program node 'nodejs>=22' 'nodejs npm' node npm; }

# promtool is only unpacked, since Debian's package would start a server. conda-forge's lacks it.
promtool() {
	[ -x "$deps/bin/promtool" ] || link promtool promtool && return
	unpacked=$deps/debian
	mkdir -p "$unpacked"
	if command -v apt-get >/dev/null; then
		echo "Fetching promtool with apt-get" >&2
		[ "$(id -u)" != 0 ] || apt-get update -qq >&2 || true
		for package in promtool prometheus; do
			(cd "$unpacked" && apt-get download -qq $package 2>/dev/null && dpkg-deb --extract "$package"_*.deb . && rm "$package"_*.deb) &&
				ln -sf "$unpacked/usr/bin/promtool" "$deps/bin/" && return
		done
	fi
	missing="$missing
  promtool: put it on PATH; it comes with Prometheus"
}

# supabase_lite installs what the lock file names, and again when that changes.
supabase_lite() {
	lite=$deps/supabase-lite listed=$deps/../testdata/supabase-lite
	cmp -s "$listed/package-lock.json" "$lite/installed" && return
	need_node
	[ -x "$deps/bin/npm" ] || return 0
	mkdir -p "$lite"
	cp "$listed/package.json" "$listed/package-lock.json" "$lite/"
	echo "Fetching Supabase Lite with npm" >&2
	(cd "$lite" && PATH=$deps/bin:$PATH npm ci --ignore-scripts --legacy-peer-deps --no-audit --no-fund >&2) &&
		cp "$lite/package-lock.json" "$lite/installed" && return
	missing="$missing
  supabase-lite: npm could not install testdata/supabase-lite; see its message above"
}

# mosquitto_websocket links a Mosquitto that was built with WebSocket, as conda-forge's is not.
# Where there is none, the tests put a WebSocket front of their own before the other.
mosquitto_websocket() {
	[ -x "$deps/bin/mosquitto-websocket" ] && return
	for found in $(command -v mosquitto) /usr/local/sbin/mosquitto /usr/sbin/mosquitto; do
		usable "$found" && grep -q 'Opening websockets' "$found" && ln -sf "$found" "$deps/bin/mosquitto-websocket" && return
	done
	return 1
}

# rabbitmq links the server's own script, since the wrapper in bin/ ties it to one data folder.
rabbitmq() {
	[ -x "$deps/bin/rabbitmq-server" ] && return
	conda_install rabbitmq "rabbitmq-server=$rabbitmq_version" &&
		ln -sf "$deps/conda/rabbitmq/lib/rabbitmq/sbin/rabbitmq-server" "$deps/bin/" && return
	missing="$missing
  rabbitmq: put micromamba on PATH and it is fetched"
}

nats() {
	[ -x "$deps/bin/nats-server" ] && return
	echo "Building nats-server $nats_version with go install" >&2
	GOBIN=$deps/bin go install "github.com/nats-io/nats-server/v2@v$nats_version" >&2 && return
	missing="$missing
  nats: go could not build nats-server; see its message above"
}

for wanted; do
	case $wanted in
	zenoh) zenoh ;;
	mosquitto)
		program mosquitto mosquitto mosquitto mosquitto
		program mosquitto mosquitto mosquitto mosquitto_passwd
		;;
	mosquitto-websocket)
		mosquitto_websocket || { apt_install mosquitto && mosquitto_websocket; } ||
			echo "No Mosquitto with WebSocket is installed, so a front stands in for its listener in the tests" >&2
		;;
	redis) program redis redis-server redis-server redis-server ;;
	postgres) program postgres postgresql postgresql postgres initdb ;;
	node) need_node ;;
	supabase-lite) supabase_lite ;;
	chromium) program chromium - chromium chromium ;;
	compose) program compose docker-compose - docker-compose ;;
	promtool) promtool ;;
	rabbitmq) rabbitmq ;;
	nats) nats ;;
	buildah)
		program buildah - buildah buildah
		program debootstrap - debootstrap debootstrap
		;;
	golangci-lint) program golangci-lint "golangci-lint=$lint_version" - golangci-lint ;;
	*) echo "deps.sh: unknown dependency $wanted" >&2 && exit 2 ;;
	esac
done

if [ -n "$missing" ]; then
	echo "Install these, then run the command again:$missing" >&2
	exit 1
fi
