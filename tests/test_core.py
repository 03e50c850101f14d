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
from clsched._core.pace import Pace
from clsched._core.planner import LANE_BITS, LANE_MASK, Planner
from clsched._core.tick_plan import plan_tick
from clsched._core.views import Views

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


def submit(planner, uses=(), fence=False):
    reads, writes = [u.region for u in uses if not u.writes], [u.region for u in uses if u.writes]
    lane, waits = planner.decide_fence() if fence else planner.decide(reads, writes)
    command = planner.commit(lane, waits, reads, writes)
    if fence:
        planner.fence = command
    return command, waits


def check_schedule(program, lanes, seed):
    """Commands retire, and enqueues are refused, at random."""
    chance, planner, wanted = random.Random(seed), Planner(lanes), oracle(program)
    ordered, ids, tails = nx.DiGraph(), [], {}
    for number, command in enumerate(program):
        if chance.random() < 0.2:
            planner.decide([], [use.region for use in chance.choice(program)[0]])
        if ids and chance.random() < 0.1:
            planner.retire(chance.choice(ids))
        ordered.add_node(number)
        ordered.add_edges_from((done, number) for done, old in enumerate(ids) if old <= planner.retired)
        new, waits = submit(planner, *command)
        for wait in waits:
            assert wanted.has_edge(ids.index(wait), number), "a wait without a hazard"
            assert wait & LANE_MASK != new & LANE_MASK and wait > planner.retired, "a wait that is implied"
            ordered.add_edge(ids.index(wait), number)
        if new & LANE_MASK in tails:
            ordered.add_edge(tails[new & LANE_MASK], number)
        tails[new & LANE_MASK] = number
        ids.append(new)
    assert set(wanted.edges) <= set(nx.transitive_closure_dag(ordered).edges), "a hazard is not ordered"


@settings(max_examples=400)
@given(programs, st.integers(1, 6), st.integers(0, 99), st.sampled_from([1, 16384]))
def test_every_hazard_is_ordered_and_every_wait_has_a_hazard(program, lanes, seed, sweep_after):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hazards, "SWEEP_AFTER", sweep_after)
        check_schedule(program, lanes, seed)


@pytest.mark.parametrize("first, second", ["wr", "rw", "ww"])
def test_the_oracle_notices_a_missing_hazard(first, second, monkeypatch):
    program = [([Use(Region(1), how == "r", how == "w")], False) for how in (first, second)]
    check_schedule(program, 4, 0)
    monkeypatch.setattr(hazards.Hazards, "parents", lambda *_: [])
    with pytest.raises(AssertionError, match="not ordered"):
        check_schedule(program, 4, 0)


@given(programs)
def test_recorded_edges_are_hazards_and_imply_all_of_them(program):
    graph, wanted = nx.DiGraph(edge[:2] for edge in find_edges(program)), oracle(program)
    assert set(graph.edges) <= set(wanted.edges) <= set(nx.transitive_closure_dag(graph).edges)


@settings(max_examples=200)
@given(programs, st.integers(1, 5), st.randoms())
def test_a_planned_tick_orders_three_ticks_with_no_wait_to_spare(program, lanes, chance):
    steps = plan_tick(program, [], [chance.choice([1e-6, 1e-4, 1e-3]) for _ in program], lanes)
    count, graph, tails, waits = len(program), nx.DiGraph(), {}, []
    assert sorted(step.command for step in steps) == list(range(count))
    for base, step in itertools.product(range(0, 3 * count, count), steps):
        here = base + step.command
        parents = [base + wait for wait in step.waits] + [base - count + w for w in step.waits_on_previous if base]
        assert all(parent in graph for parent in parents), "a wait for what is not submitted yet"
        graph.add_node(here)
        waits += [(parent, here) for parent in parents]
        if step.lane in tails:
            graph.add_edge(tails[step.lane], here)
        tails[step.lane] = here
    graph.add_edges_from(waits)
    assert set(oracle(program * 3).edges) <= set(nx.transitive_closure_dag(graph).edges)
    assert set(waits) <= set(nx.transitive_reduction(graph).edges)


def writing(key, *span):
    return [Use(Region(key, *span), False, True)]


def test_chains_keep_their_lanes_and_need_no_waits():
    planner = Planner(4)
    placed = [submit(planner, writing(key)) for key in (1, 1, 1, 2, 2, 3, 1, 2)]
    assert [(command & LANE_MASK, waits) for command, waits in placed] == [(n, []) for n in (0, 0, 0, 1, 1, 2, 0, 1)]


def test_long_independent_commands_are_planned_apart_and_short_ones_together():
    program = [(writing(key), False) for key in range(1, 9)]
    assert len({step.lane for step in plan_tick(program, [], [1e-3] * 8, 8)}) == 8
    assert {step.lane for step in plan_tick(program, [], [1e-6] * 8, 8)} == {0}


def test_history_stays_bounded_however_many_storages_come_and_go():
    planner, largest = Planner(4), 0
    for key in range(1, 5 * hazards.SWEEP_AFTER):
        planner.retire(submit(planner, writing(key) + writing(0, key, key + 1))[0] - 1)
        largest = max(largest, len(planner.hazards.segments.storages))
    assert largest <= hazards.SWEEP_AFTER


def test_a_steady_loop_forgets_the_storages_that_it_no_longer_uses():
    planner = Planner(4)
    submit(planner, writing(1))
    planner.skip(hazards.SWEEP_SPAN >> LANE_BITS)
    planner.retire(submit(planner, writing(2))[0] - 1)
    assert list(planner.hazards.segments.storages) == [2]


def test_ten_times_the_segment_limit_stays_ordered_and_within_it():
    planner, count = Planner(4), 10 * hazards.MAX_SEGMENTS
    ids = [submit(planner, writing(1, at, at + 1))[0] for at in range(count)]
    assert len(planner.hazards.segments.storages[1].segments) == hazards.MAX_SEGMENTS
    assert planner.hazards.parents([Region(1, 5, 6)], []) == [ids[5]]
    assert planner.hazards.parents([Region(1, count - 9, count - 8)], []) == [ids[-1]]  # which follows its writer


def test_pace_grows_cautious_after_a_wrong_guess_and_forgives_after_a_good_one():
    def polls_needed():
        return next(n for n in itertools.count(1) if pace.polled(True, 0))

    pace = Pace()
    first = polls_needed()
    pace.backlog_formed(10)
    assert polls_needed() == 2 * first
    pace.backlog_formed(10_000)
    assert polls_needed() == first


def test_a_stall_that_is_gone_by_the_next_poll_costs_no_patience():
    pace = Pace()
    patience = pace.patience
    pace.backlog_formed(10, is_certain=False)
    assert pace.polled(True, 64) and pace.patience == patience
    pace.backlog_formed(74, is_certain=False)
    assert not pace.polled(False, 128) and pace.patience == 2 * patience


def test_only_a_long_wait_on_several_slow_commands_is_a_backlog():
    assert Pace().waited(0.0, 0.002, 10)
    assert not Pace().waited(0.0, 0.002, 1)
    assert not Pace().waited(0.0, 0.002, 1000)
    assert not Pace().waited(0.00199, 0.002, 10)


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
