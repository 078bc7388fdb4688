#!/bin/sh
# Packs a release folder into dist/, as a .tar.gz and a .deb: scripts/package.sh RELEASE VERSION
set -eu
umask 022
release=$1 version=${2#v}

if [ ! -d "$release/licenses/zenoh-c" ]; then
	echo "This zenoh-c came without its licences, which a package must carry. Put them in .deps/zenoh-c-1.7.2/licenses," \
		"or remove .deps/zenoh-c-1.7.2 and put micromamba on PATH, so that conda-forge's build is fetched." >&2
	exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p dist

name=sluice-$version-linux-$(go env GOARCH)
cp -R "$release" "$work/$name"
tar -C "$work" --owner=0 --group=0 --numeric-owner --sort=name -czf "dist/$name.tar.gz" "$name"
echo "dist/$name.tar.gz"

if ! command -v dpkg-deb >/dev/null; then
	echo "The .deb needs dpkg-deb: install dpkg, then run the command again." >&2
	exit 1
fi

root=$work/deb
scripts/install.sh "$release" "$root/usr"
mv "$root/usr/share/doc/sluice/LICENSE" "$root/usr/share/doc/sluice/copyright"
install -D -m 644 -t "$root/lib/systemd/system" deploy/debian/sluice.service
install -D -m 644 -t "$root/etc/sluice" deploy/debian/sluice.toml
install -D -m 755 -t "$root/DEBIAN" deploy/debian/postinst deploy/debian/prerm deploy/debian/postrm
echo /etc/sluice/sluice.toml >"$root/DEBIAN/conffiles"

# To dpkg, 1.0.0~rc1 comes before 1.0.0, and an untagged build before every release.
case $version in
[0-9]*.*) version=$(echo "$version" | sed -E 's/-(alpha|beta|rc)/~\1/' | tr - +) ;;
*) version=0~$(echo "$version" | tr - +) ;;
esac
architecture=$(dpkg --print-architecture)
glibc=$(readelf -V "$release/bin/sluice" "$release/lib/libzenohc.so" | grep -o 'GLIBC_[0-9][0-9.]*' | sort -V | tail -n 1)
cat >"$root/DEBIAN/control" <<EOF
Package: sluice
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER:-The Sluice project}
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1, passwd
Recommends: ca-certificates
Section: net
Priority: optional
Description: bridge from MQTT to Zenoh and ROS 2
 Sluice runs beside an MQTT broker, and forwards the topics that its
 policies name into Zenoh and ROS 2.
EOF
deb=dist/sluice_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$deb" >/dev/null
echo "$deb"
