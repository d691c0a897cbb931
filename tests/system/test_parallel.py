import itertools

from keras_cooc.system.parallel import map_ahead


def test_map_ahead_keeps_the_order_and_reads_only_a_little_ahead():
    source = itertools.count()
    doubled = map_ahead(lambda number: 2 * number, source, threads=2)
    assert list(itertools.islice(doubled, 5)) == [0, 2, 4, 6, 8]
    assert next(source) <= 8
