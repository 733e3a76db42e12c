"""A scriptable MCP server for every revision of the protocol, over HTTP and over stdio."""
