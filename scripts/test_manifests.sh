#!/usr/bin/env bash
# Has a real kube-apiserver, on loopback, accept configs/kubernetes. It needs etcd, kube-apiserver
# and kubectl on the PATH, which this installs in DIR/bin:
#   micromamba create -p DIR -c conda-forge etcd kubernetes-server kubernetes-client
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$(mktemp -d)
servers=()
trap 'kill -KILL "${servers[@]}"; wait 2>/dev/null; rm -rf "$folder"' EXIT
port=$((20000 + RANDOM % 10000))
store=http://127.0.0.1:$((port + 1))

etcd --data-dir "$folder/etcd" --listen-client-urls "$store" --advertise-client-urls "$store" \
  --listen-peer-urls "http://127.0.0.1:$((port + 2))" >"$folder/etcd.log" 2>&1 &
servers+=($!)
openssl genrsa -out "$folder/key" 2048
token=$(openssl rand -hex 16)
echo "$token,tester,1,system:masters" >"$folder/tokens"
kube-apiserver --etcd-servers "$store" --bind-address 127.0.0.1 --secure-port "$port" \
  --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir "$folder" \
  --token-auth-file "$folder/tokens" --service-cluster-ip-range 10.96.0.0/24 \
  --service-account-issuer https://127.0.0.1 --service-account-key-file "$folder/key" \
  --service-account-signing-key-file "$folder/key" >"$folder/server.log" 2>&1 &
servers+=($!)

ask() {
  kubectl --kubeconfig /dev/null --cache-dir "$folder/cache" --server "https://127.0.0.1:$port" \
    --certificate-authority "$folder/apiserver.crt" --token "$token" --request-timeout 20s "$@"
}
until ask get namespace default >/dev/null 2>&1; do
  ((SECONDS < 90)) || { tail "$folder/server.log" >&2 && exit 1; }
  sleep 1
done
ask apply --validate=strict --warnings-as-errors -f configs/kubernetes
