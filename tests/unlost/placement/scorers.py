"""Scorers that both adapters' tests use."""

import asyncio
import threading


def mentions(query, passages):
    return [float(query in passage) for passage in passages]


def loop_bound_scorers():
    """A sync scorer that works only if the running loop stays free, and an async one that works only on that loop."""
    loop = asyncio.get_running_loop()

    def needs_the_loop(query, passages):
        released = threading.Event()
        loop.call_soon_threadsafe(released.set)
        assert released.wait(60)
        return mentions(query, passages)

    async def on_the_loop(query, passages):
        assert asyncio.get_running_loop() is loop
        return mentions(query, passages)

    return needs_the_loop, on_the_loop
