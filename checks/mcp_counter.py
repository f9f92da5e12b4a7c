"""An MCP server that keeps a count, on the official SDK. With a port, it speaks HTTP on loopback."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server, counted = MCPServer("counter"), []


@server.tool()
def add(amount: int) -> str:
    """Adds to the count."""
    counted.append(amount)
    return f"{os.environ.get('LABEL', 'count')} {sum(counted)}"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
