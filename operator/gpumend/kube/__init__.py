"""The one doorway to the API server."""
