#!/usr/bin/env bash
# S3 on port 8333, from SeaweedFS: a bucket for run folders and tables, and one for MLflow, each with its own key.
set -euo pipefail
: "${RUNS_KEY_ID:?}" "${RUNS_SECRET_KEY:?}" "${ARTIFACTS_KEY_ID:?}" "${ARTIFACTS_SECRET_KEY:?}"
umask 077

identity() {
  printf '{"name": "%s", "credentials": [{"accessKey": "%s", "secretKey": "%s"}],' "$@"
  printf '"actions": ["Read:%s", "Write:%s", "List:%s"]}' "$1" "$1" "$1"
}
keys=/dev/shm/keys.json
cat >"$keys" <<END
{"identities": [
  $(identity flocktune "$RUNS_KEY_ID" "$RUNS_SECRET_KEY"),
  $(identity mlflow "$ARTIFACTS_KEY_ID" "$ARTIFACTS_SECRET_KEY")
]}
END

stop() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2>/dev/null || true
  wait
}
trap stop EXIT

# SeaweedFS's other ports ask for no key, and one of them can add keys. It opens that one wherever it serves S3, so it
# stays on loopback, and a relay passes S3 alone.
WEED_MASTER_VOLUME_GROWTH_COPY_1=1 weed -logtostderr server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 \
  -master.telemetry=false -master.volumeSizeLimitMB=1024 -master.electionTimeout=1s \
  -volume.max=0 -volume.preStopSeconds=0 \
  -s3 -s3.port=8334 -s3.config="$keys" -s3.iam=false -s3.port.iceberg=0 &
server=$!

until wget --quiet --spider http://127.0.0.1:8334/healthz; do
  kill -0 "$server"
  sleep 0.2
done
for bucket in flocktune mlflow; do
  wget --quiet --output-document=/dev/null "http://127.0.0.1:8888/buckets/$bucket/" ||
    weed shell -master=127.0.0.1:9333 <<<"s3.bucket.create -name $bucket"
done

# A fold counts as stored once its write is answered, so the answer waits for the disk.
weed shell -master=127.0.0.1:9333 <<<"fs.configure -locationPrefix=/buckets/flocktune/ -fsync -apply" >/dev/null
socat TCP-LISTEN:8333,fork,reuseaddr,nodelay,backlog=256 TCP:127.0.0.1:8334,nodelay &
wait -n
