import itertools
import time

from keras_cooc.system.parallel import Budget, map_ahead


def test_map_ahead_keeps_the_order_and_reads_only_a_little_ahead():
    source = itertools.count()
    doubled = map_ahead(lambda number: 2 * number, source, threads=2)
    assert list(itertools.islice(doubled, 5)) == [0, 2, 4, 6, 8]
    assert next(source) <= 8


def test_threads_together_stay_within_a_budget_and_a_larger_share_goes_alone():
    budget, held = Budget(10), []

    def work(amount):
        with budget.share(amount):
            held.append(amount)
            time.sleep(0.005)
            together = sum(held)
            held.remove(amount)
        return together <= 10 or together == amount

    assert all(map_ahead(work, [4, 25, 4, 4, 3, 9, 4, 25] * 3, threads=8))
