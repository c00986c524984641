"""The harness itself: a rank cannot pass without running the test's body."""

import os

import pytest

from ranks import on_ranks


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (0,)


@on_ranks(1, join=False, dying=[0])
def takes(argument):
    pass


@on_ranks(1, join=False)
def yields():
    yield


def test_a_rank_that_may_die_must_first_start_the_body():
    takes(argument=None)
    with pytest.raises(pytest.fail.Exception, match="rank 0 never started the body"):
        takes(argument=Fatal())


def test_a_generator_is_no_body():
    with pytest.raises(pytest.fail.Exception, match="does not run when called"):
        yields()
