"""A model behind the Open Inference Protocol, with its binary-data and sequence extensions."""

from gatewise.errors import needing_extra

with needing_extra("serve", "The server"):
    from gatewise.runtime.server.app import create_app
    from gatewise.runtime.server.listening import serve

__all__ = ["create_app", "serve"]
