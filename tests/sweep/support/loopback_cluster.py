"""A Ray cluster on loopback. It reads a JSON command a line, and answers each with a line."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from sdkt_plugin.sweep import ray_setup

ray_setup.prepare(address=None)
# A cluster that ray.init did not start posts one report, even with usage statistics off.
sink = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
threading.Thread(target=sink.serve_forever, daemon=True).start()
os.environ["RAY_USAGE_STATS_REPORT_URL"] = f"http://127.0.0.1:{sink.server_port}"
answers, sys.stdout = sys.stdout, sys.stderr


def patiently(get_node):
    """Ray waits a fixed 30 seconds for a new node, which a busy machine can overrun."""

    def wait(*arguments):
        for _ in range(600):
            with suppress(RuntimeError):
                return get_node(*arguments)
            time.sleep(1)
        return get_node(*arguments)

    return wait


with ray_setup.scratch_folder() as scratch, ray_setup.private_home(scratch):
    os.environ["RAY_TMPDIR"] = str(scratch)
    from ray._private import services
    from ray.cluster_utils import Cluster

    services.get_node = patiently(services.get_node)
    cluster, nodes, base = Cluster(), {}, dict(os.environ)
    for command in map(json.loads, sys.stdin):
        if "remove" in command:
            node = nodes.pop(command["remove"])
            cluster.remove_node(node, allow_graceful=False)
        else:
            os.environ.update(base | command.pop("env"))
            local = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
            node = cluster.add_node(wait=False, **local, **command)
            nodes[node.node_id] = node
            cluster.wait_for_nodes(timeout=240)
        print(
            json.dumps({"id": node.node_id, "address": cluster.address}), file=answers, flush=True
        )
    with ray_setup.reaping(scratch):
        cluster.shutdown()
