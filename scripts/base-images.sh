#!/bin/sh
# Makes stand-ins for the Dockerfile's base images, so that it can be built with no image registry:
# localhost/sluice-base-runtime, and localhost/sluice-base-build, which holds this machine's Go and micromamba.
# Needs root. They are kept until "buildah rmi".
set -eu
PATH=$PATH:/usr/sbin

for tool in buildah debootstrap micromamba; do
	command -v $tool >/dev/null || { echo "$tool is missing: install it, then run the command again." >&2 && exit 1; }
done
[ "$(id -u)" = 0 ] || { echo "debootstrap needs root: run the command with sudo." >&2 && exit 1; }

exists() { buildah inspect --type image "$1" >/dev/null 2>&1; }

if ! exists localhost/sluice-base-runtime; then
	container=$(buildah from scratch)
	root=$(buildah mount "$container")
	debootstrap --variant=minbase bookworm "$root" >/dev/null
	# What Debian's slim image leaves out.
	(cd "$root" && rm -rf var/cache/apt/* var/lib/apt/lists/* usr/share/locale/* usr/share/man/* usr/share/info/* &&
		find usr/share/doc ! -type d ! -name copyright -delete)
	buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
	buildah commit --quiet --rm "$container" localhost/sluice-base-runtime
fi

if ! exists localhost/sluice-base-build; then
	container=$(buildah from --pull-never localhost/sluice-base-runtime)
	buildah run --network host "$container" sh -c \
		'apt-get update -qq && apt-get install -qq --yes --no-install-recommends ca-certificates gcc libc6-dev make' >/dev/null
	buildah copy --quiet "$container" "$(go env GOROOT)" /usr/local/go
	buildah copy --quiet "$container" "$(command -v micromamba)" /usr/bin/micromamba
	# The build trusts whom this machine trusts, which matters behind a proxy.
	certificates=/etc/ssl/certs/ca-certificates.crt
	buildah copy --quiet "$container" $certificates $certificates
	buildah config --env PATH=/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin \
		--env SSL_CERT_FILE=$certificates --env NODE_EXTRA_CA_CERTS=$certificates "$container"
	buildah commit --quiet --rm "$container" localhost/sluice-base-build
fi
