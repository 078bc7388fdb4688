#!/bin/sh
# Sets the passwords of the stack's two users, and keeps any others that were added.
set -eu
umask 077

touch /mosquitto/data/passwords
mosquitto_passwd -b /mosquitto/data/passwords sluice "$BRIDGE_PASSWORD"
mosquitto_passwd -b /mosquitto/data/passwords device "$DEVICE_PASSWORD"
exec mosquitto -c /mosquitto/config/mosquitto.conf
