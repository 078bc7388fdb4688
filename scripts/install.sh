#!/bin/sh
# Installs a release folder: scripts/install.sh RELEASE PREFIX
# It goes whole into lib/sluice, so that no other program's libzenohc is replaced or shadowed.
set -eu
umask 022
release=$1 prefix=$2

mkdir -p "$prefix/bin" "$prefix/lib" "$prefix/share/doc"
# Removed first, since writing over a library would crash a running Sluice.
rm -rf "$prefix/lib/sluice" "$prefix/share/doc/sluice"
mkdir "$prefix/lib/sluice" "$prefix/share/doc/sluice"
cp -R "$release/bin" "$release/lib" "$prefix/lib/sluice/"
cp -R "$release/LICENSE" "$release/licenses" "$release/recipes" "$prefix/share/doc/sluice/"
ln -sf ../lib/sluice/bin/sluice "$prefix/bin/sluice"
