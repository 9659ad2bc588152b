"""Run a command beside a Ray cluster of two nodes, with ray.address added.

Prints how many actors each node had, their states, and the nodes of eight further actors, by order of first use.
"""

import collections
import subprocess
import sys

from gst_cli.base import cluster

ray = cluster.import_ray(local=True)
from ray.cluster_utils import Cluster  # noqa: E402


class Probe:
    def node(self):
        return ray.get_runtime_context().get_node_id()


nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
try:
    nodes.add_node(num_cpus=1)
    status = subprocess.run([*sys.argv[1:], f"ray.address={nodes.address}"]).returncode
    ray.init(nodes.address)
    actors = ray._private.state.actors().values()
    print(sorted(collections.Counter(actor["Address"]["NodeID"] for actor in actors).values()))
    print({actor["State"] for actor in actors})
    probes = [ray.remote(**cluster.placement(ray, number))(Probe).remote() for number in range(8)]
    places = ray.get([probe.node.remote() for probe in probes])
    print([places.index(place) for place in places])
finally:
    ray.shutdown()
    nodes.shutdown()
sys.exit(status)
