#!/bin/sh
# Writes the logins that EMQX loads at its start. Sluice is a superuser since the stock ACL refuses "#" and $SYS.
set -eu

printf 'user_id,password,is_superuser\nsluice,%s,true\ndevice,%s,false\n' "$BRIDGE_PASSWORD" "$DEVICE_PASSWORD" >"$EMQX_AUTHENTICATION__1__BOOTSTRAP_FILE"
printf 'sluice:%s\n' "$BROKER_API_SECRET" >"$EMQX_API_KEY__BOOTSTRAP_FILE"
exec /usr/bin/docker-entrypoint.sh /opt/emqx/bin/emqx foreground
