from tools.harness.schemas import REVIEW

__all__ = ["REVIEW"]
