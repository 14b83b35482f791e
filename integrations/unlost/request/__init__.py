"""The way of a request: an adapter describes it, `build_request` builds it once, and `RetryingCall` sends it.

Start reading at `building.py`.
"""
