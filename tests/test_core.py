"""The pure core against brute force: every hazard is ordered, and every wait has a hazard behind it."""

import itertools
import random

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clsched._core import hazards
from clsched._core.access import END, Region
from clsched._core.edges import Use, find_edges
from clsched._core.plan import ANY_LANE, Planner, Track
from clsched._core.views import Views

LONG, SHORT = 1e-3, 1e-6

ranges = st.one_of(st.just((0, END)), st.tuples(st.integers(0, 6), st.integers(0, 6)).map(sorted))
regions = st.builds(lambda key, span: Region(key, *span), st.integers(1, 3), ranges)
uses = st.builds(
    lambda region, how: Use(region, "r" in how, "w" in how), regions, st.sampled_from(["r", "r", "w", "rw"])
)
commands = st.tuples(st.lists(uses, max_size=3), st.integers(0, 11).map(lambda n: n == 0))
programs = st.lists(commands, min_size=1, max_size=30)


def conflict(a, b):
    return a[1] or b[1] or any(
        (x.writes or y.writes)
        and x.region.key == y.region.key
        and max(x.region.start, y.region.start) < min(x.region.end, y.region.end)
        for x in a[0]
        for y in b[0]
    )  # fmt: skip


def oracle(program):
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(program)))
    graph.add_edges_from(p for p in itertools.combinations(graph, 2) if conflict(program[p[0]], program[p[1]]))
    return graph


class Queue:
    """The hazards and the planner, joined as the engine joins them."""

    def __init__(self, lanes, history=None):
        self.planner, self.hazards = Planner(lanes), history or hazards.Hazards()
        self.newest = self.retired = 0

    def parents(self, uses):
        self.newest += 1
        return [parent for parent, _, _, is_implied in self.hazards.enter(self.newest, uses) if not is_implied]

    def plan(self, window):
        """Takes (uses, is a fence, cost, is awaited, track) for each command, and gives (lane, waits, cover)."""
        steps = [
            (self.parents(uses), cost, fence, awaited, track, ANY_LANE) for uses, fence, cost, awaited, track in window
        ]
        return self.planner.plan_window(steps, self.retired)

    def submit(self, *commands, cost=LONG):
        """Plans commands, given by their uses, as one window."""
        return self.plan([(uses, False, cost, False, Track.PLAIN) for uses in commands])

    def retire(self, upto):
        self.retired = max(upto, self.retired)
        self.hazards.retire(self.retired)


def check_schedule(program, lanes, seed, history=None, costs=(LONG, SHORT)):
    """Windows end, commands retire, and costs, tracks and kept events come, all at random."""
    chance, queue = random.Random(seed), Queue(lanes, history)
    wanted = nx.relabel_nodes(oracle(program), lambda index: index + 1)
    ordered, placed, tails = nx.DiGraph(), {}, {}  # tails: by driver queue
    while queue.newest < len(program):
        if chance.random() < 0.1:
            queue.retire(chance.randint(0, queue.newest))
        first, tracks = queue.newest + 1, [Track.PLAIN] * 4 + [Track.TIMED]
        window = [
            (*command, chance.choice(costs), chance.random() < 0.1, chance.choice(tracks))
            for command in program[queue.newest : queue.newest + chance.choice([1, 2, 8, 30])]
        ]
        placed |= enumerate(queue.plan(window), first)
        for number, (*_, is_awaited, track) in enumerate(window, first):
            lane, waits, cover = placed[number]
            assert cover >= number and placed[cover][::2] == (lane, cover), "a command that no event covers"
            ordered.add_node(number)
            ordered.add_edges_from((done, number) for done in range(1, queue.retired + 1))
            for wait in waits:
                assert queue.retired < wait < number and placed[wait][2] == wait, "a wait without an event"
                covered = [other for other in range(1, wait + 1) if placed[other][2] == wait]
                is_needed = any(wanted.has_edge(other, number) for other in covered)
                assert is_needed or (placed[wait][0] == lane and tails.get((lane, track)) != wait), "a needless wait"
                ordered.add_edge(wait, number)
            if (lane, track) in tails:
                ordered.add_edge(tails[lane, track], number)
            tails[lane, track] = number
            if is_awaited:
                newest = {placed[other][0]: other for other in range(first, number + 1)}
                assert all(placed[other][2] == other for other in newest.values()), "a wait would cover later commands"
    assert set(wanted.edges) <= set(nx.transitive_closure_dag(ordered).edges), "a hazard is not ordered"


@settings(max_examples=600)
@given(programs, st.integers(1, 6), st.integers(0, 99), st.sampled_from([1, 16384]))
def test_every_hazard_is_ordered_and_every_wait_has_a_hazard(program, lanes, seed, sweep_after):
    check_schedule(program, lanes, seed, hazards.Hazards(sweep_after))


@pytest.mark.parametrize("first, second", ["wr", "rw", "ww"])
def test_the_oracle_notices_a_missing_hazard(first, second):
    class Blind(hazards.Hazards):
        def enter(self, *_):
            return []

    program = [([Use(Region(1), how == "r", how == "w")], False) for how in (first, second)]
    check_schedule(program, 4, 0, costs=[LONG])
    with pytest.raises(AssertionError, match="not ordered"):
        check_schedule(program, 4, 0, Blind(), costs=[LONG])


@given(programs)
def test_recorded_edges_are_hazards_and_imply_all_of_them(program):
    graph, wanted = nx.DiGraph(edge[:2] for edge in find_edges(program)), oracle(program)
    assert set(graph.edges) <= set(wanted.edges) <= set(nx.transitive_closure_dag(graph).edges)


def writing(key, *span):
    return [Use(Region(key, *span), False, True)]


def test_chains_keep_their_lanes_and_need_no_waits():
    placed = Queue(4).submit(*map(writing, (1, 1, 1, 2, 2, 3, 1, 2)))
    assert [step[:2] for step in placed] == [(n, []) for n in (0, 0, 0, 1, 1, 2, 0, 1)]


def test_long_independent_commands_are_planned_apart_and_short_ones_together():
    program = [writing(key) for key in range(1, 9)]
    assert len({lane for lane, _, _ in Queue(8).submit(*program)}) == 8
    assert Queue(8).submit(*program, cost=SHORT) == [(0, [], 8)] * 8  # and only the last has an event


def test_a_short_command_follows_its_long_parent_and_avoids_other_long_work():
    queue = Queue(4)
    queue.submit(writing(1), writing(2))
    assert [step[:2] for step in queue.submit(*map(writing, (2, 3, 4, 1)), cost=SHORT)] == [
        (n, []) for n in (1, 2, 2, 0)
    ]


def test_short_commands_that_were_spread_come_together_again():
    queue, program = Queue(4), [writing(key) for key in range(1, 5)]
    queue.submit(*program), queue.submit(*program, cost=SHORT)
    queue.retire(4)
    assert len({lane for lane, _, _ in queue.submit(*program, cost=SHORT)}) == 1


@pytest.mark.parametrize("outputs", [100, 128])
@pytest.mark.parametrize("cost", [20e-6, 57e-6, 75e-6, 200e-6])
def test_a_loop_over_independent_outputs_needs_few_waits_whatever_their_number(outputs, cost):
    queue, lanes = Queue(32), set()
    for _ in range(8):
        lanes |= {lane for lane, _, _ in queue.submit(*map(writing, range(outputs)), cost=cost)}
    assert queue.planner.waits < 0.15 * queue.newest and len(lanes) >= cost / 7e-6


def test_a_long_command_does_not_queue_behind_long_work_to_save_a_wait():
    queue = Queue(4)
    queue.submit(writing(1), cost=SHORT)
    (unrelated, _, _), (child, waits, _) = queue.submit(writing(2), writing(1))
    assert unrelated == 0 != child and waits == [1]


def test_the_children_of_one_command_spread():
    queue = Queue(8)
    queue.submit(writing(1), writing(2))
    children = queue.submit(*([Use(Region(1), True, False), *writing(key)] for key in range(3, 9)))
    assert len({lane for lane, _, _ in children}) == 6


def test_history_stays_bounded_however_many_storages_come_and_go():
    queue, largest = Queue(4), 0
    for key in range(1, 5 * hazards.SWEEP_AFTER):
        queue.parents(writing(key) + writing(0, key, key + 1))
        queue.retire(key - 1)
        if key % 512 == 0:
            largest = max(largest, len(queue.hazards.segments()))
    assert 0 < largest <= hazards.SWEEP_AFTER


def test_a_steady_loop_forgets_the_storages_that_it_no_longer_uses():
    history = hazards.Hazards()
    history.enter(1, writing(1)), history.enter(hazards.SWEEP_SPAN + 1, writing(2))
    history.retire(hazards.SWEEP_SPAN)
    assert list(history.segments()) == [2]


def test_a_buffer_that_is_only_read_forgets_its_retired_readers():
    queue = Queue(4)
    for number in range(10_000):
        queue.parents([Use(Region(1), True, False)])
        queue.retire(number - 10)
    assert 10 < len(queue.parents(writing(1))) < 40


def test_ten_times_the_segment_limit_stays_ordered_and_within_it():
    queue, count = Queue(4), 10 * hazards.MAX_SEGMENTS
    for at in range(count):
        queue.parents(writing(1, at, at + 1))
    assert queue.hazards.segments() == {1: hazards.MAX_SEGMENTS}
    assert queue.hazards.newest_writer(Region(1, 5, 6)) == 6
    assert queue.hazards.newest_writer(Region(1, count - 9, count - 8)) == count  # which follows its writer


@given(st.lists(st.sampled_from([(0, END), (0, 2), (1, 3), (2, 4), (0, 4), (5, 6)]), max_size=20))
def test_bytes_move_whenever_they_were_last_used_through_another_object(spans):
    views, last_user, previous = Views(), {}, None
    for span in spans:
        cells = range(span[0], min(span[1], 8))
        moved = views.use(Region(1, *span), hash(span), 0)
        if any(last_user.get(cell) != span for cell in cells):
            assert moved.start <= span[0] and span[1] <= moved.end
        assert span != previous or moved is None
        last_user |= dict.fromkeys(cells, span)
        previous = span


def test_a_displaced_sub_buffer_moves_whole_and_siblings_stay_apart():
    views = Views()
    moves = [views.use(Region(1, *span), hash(span), 0) for span in [(0, END), (0, 2), (2, 4), (0, 2), (1, 3), (0, 2)]]
    assert [move and (move.start, move.end) for move in moves] == [(0, END), (0, 2), (2, 4), None, (0, 4), (0, 3)]
    assert views.use(Region(1, 0, 2), hash((0, 2)), 1) is not None
