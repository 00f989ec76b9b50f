#!/usr/bin/env bash
# PostgreSQL with one database. Over the network only its owner, mlflow, is let in, by password.
set -euo pipefail
: "${PGDATA:?}" "${POSTGRES_PASSWORD:?}"

if [[ ! -d $PGDATA ]]; then
  # Made aside, so that a start that is cut short leaves no half-made database.
  draft=$PGDATA.draft
  rm -rf "$draft"
  initdb --pgdata="$draft" --username=postgres --encoding=UTF8 --locale=C.UTF-8 --auth-local=peer --auth-host=reject
  sed -i '1i host mlflow mlflow all scram-sha-256' "$draft/pg_hba.conf"
  # A statement that fails would be logged, with the password in it.
  postgres --single -D "$draft" -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null <<END
CREATE ROLE mlflow LOGIN PASSWORD '${POSTGRES_PASSWORD//\'/\'\'}'
CREATE DATABASE mlflow OWNER mlflow
END
  mv "$draft" "$PGDATA"
fi

exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp
