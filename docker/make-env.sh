#!/bin/sh
# Adds a random value to .env for each secret of docker-compose.yml that it lacks.
set -eu
file="${1:-$(dirname "$0")/../.env}"
umask 077
touch "$file"
chmod 600 "$file"
[ -z "$(tail -c 1 "$file")" ] || echo >>"$file"
for name in POSTGRES_PASSWORD WAFERSCREEN_ADMIN_KEY GRAFANA_ADMIN_PASSWORD GRAFANA_DATABASE_PASSWORD; do
    grep -q "^$name=" "$file" || echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >>"$file"
done
echo "The secrets are in $file."
