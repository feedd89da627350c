"""The edges: gRPC and HTTP."""
