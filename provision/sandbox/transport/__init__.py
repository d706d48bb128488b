"""HTTP and TLS on loopback: everything between a socket and a service."""
