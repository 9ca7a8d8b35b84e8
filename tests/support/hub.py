from tools.harness.hub import Hub

__all__ = ["Hub"]
