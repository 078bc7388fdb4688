# Any SLUICE_* variable. Secrets go in the Secret of the same name, which you make: see docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluice
data:
  SLUICE_BRIDGES_0_SERVER: mosquitto:1883
  SLUICE_ZENOH_CONNECT: tcp/zenoh-router:7447
  SLUICE_FORWARD: "robots/#"
  SLUICE_LOG_FORMAT: json
  # To keep policies in Supabase:
  # SLUICE_ORG_ID: 00000000-0000-0000-0000-000000000000
  # SLUICE_SUPABASE_URL: https://PROJECT.supabase.co
  # SLUICE_SUPABASE_EMAIL: sluice@example.com
