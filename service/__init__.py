"""The server, over HTTP and gRPC, and the command line. Internal to primd."""
