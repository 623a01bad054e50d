#!/usr/bin/env bash
# Real Kubernetes nodes made of namespaces, with no Docker. The suite calls it, from namespaces of its own.
#
#   nodes.sh network                       a LAN, with the caller and node 1 at 10.77.0.1 and node 2 at 10.77.0.2
#   nodes.sh images DIR BINARY             DIR/*.tar: localhost/gpuscale:test, and localhost/sleep:test
#   nodes.sh image DIR NAME PROGRAM JSON   DIR/NAME.tar, with that entrypoint. With null, it has only the program's libraries.
#   nodes.sh run DIR N CGROUP PROGRAMS     node N, until this process is killed
#   nodes.sh clean CGROUP                  removes the cgroups that the nodes leave
set -euo pipefail
self=$(readlink -f "$0")

network() {
    mount -t tmpfs tmpfs /run
    ip link set lo up
    ip link add lan0 address 02:77:00:00:00:01 type bridge
    ip netns attach node1 $$
    ip netns add node2
    ip link add to-node2 type veth peer name lan0 netns node2
    ip link set to-node2 master lan0 up
    local n
    for n in 1 2; do
        ip -n "node$n" link set lo up
        ip -n "node$n" addr add "10.77.0.$n/24" dev lan0
        ip -n "node$n" link set lan0 up
        # Without some route to a Service's address, connect() fails before kube-proxy's rules apply.
        ip -n "node$n" route add 10.96.0.0/24 dev lan0
        ip -n "node$n" route add "10.244.$((3 - n)).0/24" via "10.77.0.$((3 - n))"
    done
}

# One layer, in the format of "docker save": a program and the libraries that it links.
image() { # DIR NAME PROGRAM ENTRYPOINT
    local work library
    work=$(mktemp -d "$1/image.XXXXXX")
    [[ $4 == null ]] || install -D "$3" "$work/root/${3##*/}"
    for library in $(ldd "$3" 2>/dev/null | grep -o '/[^ ]*'); do install -D "$library" "$work/root$library"; done
    tar -C "$work/root" -cf "$work/layer.tar" .
    cat >"$work/config.json" <<JSON
{"os": "linux", "architecture": "amd64", "config": {"User": "65532:65532", "Entrypoint": $4},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -c-64)"]}}
JSON
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$2:test\"], \"Layers\": [\"layer.tar\"]}]" \
        >"$work/manifest.json"
    tar -C "$work" -cf "$1/$2.tar" manifest.json config.json layer.tar
    rm -r "$work"
}

# Prints "MOUNT CONTROLLERS PATH" for each cgroup v1 hierarchy that this process is in.
own_cgroups() { awk -F: '$2 != "" { m = $2; sub(/^name=/, "", m); print m, $2, $3 }' /proc/self/cgroup; }

# The node's cgroups are below the caller's, so the caller's limits cover its pods too.
run() { # DIR N CGROUP PROGRAMS
    local mount controllers path parent
    while read -r mount controllers path; do
        parent=/sys/fs/cgroup/$mount${path%/}
        mkdir "$parent/$3-$2"
        if [[ $controllers == cpuset ]]; then
            cat "$parent/cpuset.cpus" >"$parent/$3-$2/cpuset.cpus"
            cat "$parent/cpuset.mems" >"$parent/$3-$2/cpuset.mems"
        fi
        echo $$ >"$parent/$3-$2/cgroup.procs"
    done <<<"$(own_cgroups)"
    exec ip netns exec "node$2" \
        unshare --mount --uts --ipc --cgroup --pid --mount-proc --fork --kill-child "$self" init "$@"
}

clean() { # CGROUP
    local mount controllers path
    while read -r mount controllers path; do
        find "/sys/fs/cgroup/$mount${path%/}" -depth -type d -path "*/$1-[12]*" -exec rmdir {} +
    done <<<"$(own_cgroups)"
}

# PID 1 of a node. Its mounts are private, so the usual paths are its own, and manifests need no change.
init() { # DIR N CGROUP PROGRAMS
    local lab=$1 n=$2 dir=$1/node$2 mount controllers path setting
    mkdir -p "$dir"/{cni,run,sysctl,var/lib/kubelet,var/log}
    hostname "node$n"
    for path in run var/lib var/log; do mount --bind "$dir/$path" "/$path"; done
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r mount controllers path; do
        mkdir "/sys/fs/cgroup/$mount"
        mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/$mount"
    done <<<"$(own_cgroups)"
    # The kubelet would write these machine-wide settings, so it gets plain files in their place.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        path=${setting%=*}
        echo "${setting#*=}" >"$dir/sysctl/${path##*/}"
        mount --bind "$dir/sysctl/${path##*/}" "/proc/sys/$path"
    done
    mount --make-rshared /

    cat >"$dir/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/sleep:test"
restrict_oom_score_adj = true # lowering the score takes CAP_SYS_RESOURCE
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni"}
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."localhost:5000"]
endpoint = ["http://10.77.0.1:5000"] # node 2 has another loopback
TOML
    cat >"$dir/cni/lab.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24"}}]}
JSON
    cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$lab/ca.crt"}}
tlsCertFile: "$lab/node$n.crt"
tlsPrivateKeyFile: "$lab/node$n.key"
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# The disk is shared, and a collected image cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
    containerd --config "$dir/containerd.toml" &>"$dir/containerd.log" &
    until ctr --connect-timeout 1s version &>/dev/null; do
        kill -0 $!
        sleep 0.2
    done
    for path in "$lab"/*.tar; do ctr -n k8s.io images import "$path"; done
    # With 0, kube-proxy leaves the machine-wide size of the conntrack table alone.
    "$4/kube-proxy" --kubeconfig "$lab/system:kube-proxy.kubeconfig" --proxy-mode iptables \
        --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core=0 &>"$dir/kube-proxy.log" &
    "$4/kubelet" --config "$dir/kubelet.yaml" --kubeconfig "$lab/system:node:node$n.kubeconfig" --node-ip "10.77.0.$n"
}

case $1 in
network) network ;;
images)
    image "$2" sleep /bin/busybox '["/busybox", "sleep", "2147483647"]'
    image "$2" gpuscale "$3" '["/gpuscale"]'
    ;;
image) image "${@:2}" ;;
run) run "${@:2}" ;;
init) init "${@:2}" ;;
clean) clean "$2" ;;
*) exit 2 ;;
esac
