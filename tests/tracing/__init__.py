"""OpenTelemetry spans, exported to memory and files."""
