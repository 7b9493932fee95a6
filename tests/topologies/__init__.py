"""The cache on each kind of server that it supports: `make topologies`."""
