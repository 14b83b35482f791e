from unlost.providers.billing import Bill, CachePrices


def test_a_breakpoint_on_a_changing_block_is_paid_for_and_never_read():
    moving, stable = Bill(), Bill()
    for question in "abc":
        blocks = [("history", 2000), (question, 100)]
        moving.explicit(blocks, [1])
        stable.explicit(blocks, [0])
    assert (moving.read, moving.cost) == (0, 3 * 2100 * 1.25)
    assert (stable.read, stable.written, stable.plain) == (4000, 2000, 300)


def test_an_entry_is_found_only_within_twenty_blocks_of_a_breakpoint():
    for added, read in ((19, 2000), (20, 0)):
        bill = Bill()
        bill.explicit([("start", 2000)], [0])
        bill.explicit([("start", 2000), *((n, 1) for n in range(added))], [added])
        assert bill.read == read


def test_an_automatic_cache_reads_any_long_shared_prefix():
    bill = Bill()
    for blocks in ([("a", 500), ("b", 800)], [("a", 500), ("c", 800)], [("a", 500), ("b", 800), ("d", 10)]):
        bill.automatic(blocks)
    assert (bill.read, bill.written, bill.tokens) == (1280, 0, 3910)


def test_the_prices_are_the_callers_and_an_expired_prefix_is_written_again():
    bill = Bill(CachePrices(read=0.5, write=2, min_tokens=100))
    bill.explicit([("a", 100)], [0])
    bill.explicit([("a", 100)], [0])
    assert bill.cost == 200 + 50
    bill.expire()
    bill.explicit([("a", 100)], [0])
    assert bill.cost == 200 + 50 + 200
