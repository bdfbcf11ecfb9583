"""An HTTP server for a live graph. It requires the `serve` extra; `serve.server.run_server` is the entry point."""
