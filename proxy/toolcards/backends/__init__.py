"""The I/O towards upstreams: routing, sessions and transports."""
