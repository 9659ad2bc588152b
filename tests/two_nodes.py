"""Run a command beside a Ray cluster of two nodes, with ray.address added. Prints how many actors each node had."""

import collections
import subprocess
import sys

from gst_cli import cluster

ray = cluster.import_ray(local=True)
from ray.cluster_utils import Cluster  # noqa: E402

nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
try:
    nodes.add_node(num_cpus=1)
    status = subprocess.run([*sys.argv[1:], f"ray.address={nodes.address}"]).returncode
    ray.init(nodes.address)
    actors = ray._private.state.actors().values()
    print(sorted(collections.Counter(actor["Address"]["NodeID"] for actor in actors).values()))
    print({actor["State"] for actor in actors})
finally:
    ray.shutdown()
    nodes.shutdown()
sys.exit(status)
