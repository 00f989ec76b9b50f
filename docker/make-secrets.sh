#!/usr/bin/env bash
# Generates the stack's secrets. Compose reads .env, and a client sources client.env.
#
#   make-secrets.sh [FOLDER]    by default, the folder of compose.yaml
set -euo pipefail
cd "${1:-$(dirname "$0")}"
umask 077

random() { od -An -vtx1 -N"$1" /dev/urandom | tr -d ' \n'; }

# PostgreSQL and MLflow keep the passwords that they first met, so secrets are never replaced.
# Compose prefers the shell's variables to these, hence names that no other tool uses.
if [[ -e .env ]]; then
  echo "Keeping the secrets in $PWD/.env"
else
  cat >draft.env <<END
STACK_RAY_TOKEN=$(random 32)
STACK_POSTGRES_PASSWORD=$(random 32)
STACK_MLFLOW_PASSWORD=$(random 32)
STACK_MLFLOW_SESSION_KEY=$(random 32)
STACK_RUNS_KEY_ID=$(random 10)
STACK_RUNS_SECRET_KEY=$(random 20)
STACK_ARTIFACTS_KEY_ID=$(random 10)
STACK_ARTIFACTS_SECRET_KEY=$(random 20)
END
  mv draft.env .env
  echo "Wrote $PWD/.env"
fi

# shellcheck source=/dev/null
source ./.env
cat >draft.env <<END
export FLOCKTUNE_ADDRESS=http://127.0.0.1:8265
export FLOCKTUNE_RUNS=s3://flocktune/runs
export RAY_AUTH_MODE=token
export RAY_AUTH_TOKEN=$STACK_RAY_TOKEN
export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
export MLFLOW_TRACKING_USERNAME=admin
export MLFLOW_TRACKING_PASSWORD=$STACK_MLFLOW_PASSWORD
export AWS_ENDPOINT_URL=http://127.0.0.1:8333
export AWS_ACCESS_KEY_ID=$STACK_RUNS_KEY_ID
export AWS_SECRET_ACCESS_KEY=$STACK_RUNS_SECRET_KEY
export AWS_EC2_METADATA_DISABLED=true
END
mv draft.env client.env
echo "Wrote $PWD/client.env; source it where you run flocktune"
