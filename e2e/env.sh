# shellcheck shell=bash
# Where the project keeps its tools and its kind cluster. Source this file to use them by hand.
# The user's own kubeconfig is never read or written.
export OUTRIDER_CACHE=${OUTRIDER_CACHE:-$HOME/.cache/outrider}
export KIND_CLUSTER_NAME=${OUTRIDER_CLUSTER:-outrider}
export KUBECONFIG=$OUTRIDER_CACHE/clusters/$KIND_CLUSTER_NAME/kubeconfig
export PATH=$OUTRIDER_CACHE/venv/bin:$OUTRIDER_CACHE/tools/bin:$OUTRIDER_CACHE/lint/bin:$PATH
unset PYTHONDONTWRITEBYTECODE # without bytecode, each import of an SDK takes ten seconds
