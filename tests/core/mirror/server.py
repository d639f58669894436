"""One replica of a server. It takes a turn for each line of its input, and answers with a line."""

import json
import sys

from langgraph.checkpoint.postgres import PostgresSaver

from tests.langgraph_adapter import agents


def serve(model, database, workspace, config):
    with PostgresSaver.from_conn_string(database) as saver:
        graph = agents.with_middleware(model, workspace, saver, json.loads(config))
        for text in sys.stdin:
            result = graph.invoke(agents.task(text.strip()), agents.thread(), durability="sync")
            print(result["rewind_status"], flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
