from tools.harness.receivers import mosquitto, webhook

__all__ = ["mosquitto", "webhook"]
