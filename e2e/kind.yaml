# One node that stays up on a small, busy machine: nothing there has a lease to lose or a disk to wait for.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs: {leader-elect: "false"}
    scheduler:
      extraArgs: {leader-elect: "false"}
    etcd:
      local:
        extraArgs: {unsafe-no-fsync: "true"}
nodes:
  - role: control-plane
    # The test upstream's control port, on a free port of this machine's loopback.
    extraPortMappings: [{containerPort: 30080, listenAddress: 127.0.0.1}]
