#!/bin/sh
# Writes .env from .env.example, with a random value for each secret. An existing .env is kept.
set -eu
umask 077
cd "$(dirname "$0")"

if [ -e .env ]; then
	echo "$PWD/.env exists, and is kept."
	exit
fi

while IFS= read -r line; do
	case $line in
	[A-Z]*=) line=$line$(LC_ALL=C tr -dc A-Za-z </dev/urandom | head -c 32) ;;
	esac
	printf '%s\n' "$line"
done <.env.example >.env
echo "Wrote $PWD/.env. Sign in to the console with its CONSOLE_TOKEN, and to the broker as \"device\" with its DEVICE_PASSWORD."
