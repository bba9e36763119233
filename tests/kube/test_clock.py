from email.utils import formatdate

import pytest

from gpumend.kube.clock import ServerClock


class Machines:
    """A local clock that is `behind` the API server's."""

    def __init__(self, behind):
        self.server, self.behind = 1_800_000_000.0, behind
        self.clock = ServerClock(lambda: self.server - self.behind, lambda: self.server - 1_799_000_000)

    def ask(self, round_trip=0.013):
        self.server += 0.37
        header = formatdate(int(self.server), usegmt=True)
        self.server += round_trip
        self.clock.observe(header, round_trip)
        return self.error()

    def error(self):
        return round(self.clock.now().timestamp() - self.server, 3)


@pytest.mark.parametrize("behind", [0, 0.9, -0.9])
def test_it_is_the_local_clock_while_the_two_agree(behind):
    machines = Machines(behind)
    assert {machines.ask() for _ in range(100)} == {-behind}


@pytest.mark.parametrize("behind", [3, -300, 5 * 3600])
def test_one_answer_corrects_it_and_later_ones_do_not_move_it(behind):
    machines = Machines(behind)
    (error,) = {machines.ask(round_trip) for round_trip in [0.01, 20, 0.2] * 30}
    assert abs(error) < 1


def test_setting_the_local_clock_does_not_move_it():
    machines = Machines(3600)
    error = machines.ask()
    machines.behind = -7200
    assert machines.error() == error
    machines.behind = 0
    assert machines.error() == 0


def test_an_answer_without_a_date_is_ignored():
    machines = Machines(300)
    error = machines.ask()
    machines.clock.observe("", 0)
    assert machines.error() == error
