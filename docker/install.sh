#!/usr/bin/env bash
# The images' install step: flocktune and an MLflow server's needs, at the versions of requirements/$1.txt.
set -euo pipefail

case "${1:-}" in
  main) package=. ;;
  media) package='.[media]' ;;
  *) echo "usage: $0 main|media" >&2 && exit 2 ;;
esac

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# setuptools builds in the source folder, which is read-only.
cp -R "$(dirname "$0")/.." "$scratch/source"
cd "$scratch/source"

# uv, because UV_TORCH_BACKEND tells it where PyTorch keeps the build without CUDA.
python -m pip install --quiet --no-cache-dir --target "$scratch/uv" uv==0.13.8
"$scratch/uv/bin/uv" pip install --no-cache --compile-bytecode --python "$(command -v python)" \
  --constraint "requirements/$1.txt" "$package" 'mlflow[auth]' psycopg2-binary
