"""Real clients and servers in several languages, and the standalone proxy that the tests put between them."""
