"""Batches against the oracle, with no driver."""

import itertools
import random

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clsched._core.batches import Batcher
from clsched._core.plan import ANY_LANE, Track
from tests.test_core import Queue, commands, oracle, writing

WIDTHS = [(3, 3, 1e-6), (8, 6, 3e-6)]  # slots, members, cost
WIDE = [(16, 16, 2e-6), (128, 64, 14e-6)]


def check_batches(program, lanes, seed, parents_of=lambda parents: parents):
    """Group and plan as the engine does, with random windows, kinds, costs and retirement. Gives the batches."""
    chance, queue, batcher = random.Random(seed), Queue(lanes), Batcher()
    wanted = nx.relabel_nodes(oracle(program), lambda index: index + 1)
    ordered, leaders, placed, tails = nx.DiGraph(), {}, {}, {}
    while queue.newest < len(program):
        if chance.random() < 0.2:
            queue.retire(chance.randint(0, queue.newest))
        first, window = queue.newest + 1, []
        for uses, is_fence in program[queue.newest : queue.newest + chance.choice([2, 8, 60, 60])]:
            kind, buffers = chance.choice([b"a", b"a", b"a", b"b", None]), [use.region.key for use in uses]
            window.append((queue.parents(uses), chance.choice([1e-6, 25e-6, 25e-6, 1e-4]), is_fence, kind, buffers))
        grouped = batcher.group_window([(parents_of(p), *rest) for p, *rest in window], WIDTHS, queue.retired)
        leaders |= {number: leader for number, (leader, _, _) in enumerate(grouped, first)}
        for leader in set(leaders.values()) & set(range(first, queue.newest + 1)):
            members = [number - first for number in leaders if leaders[number] == leader]
            assert members[0] == leader - first and len(members) <= WIDTHS[-1][1]
            pairs = itertools.combinations(members, 2)
            assert not any(wanted.has_edge(a + first, b + first) for a, b in pairs), "two members have a hazard"
            if len(members) > 1:
                assert {window[member][3] for member in members} in ({b"a"}, {b"b"})
                slots = {pair for at in members for pair in zip(window[at][4], grouped[at][1], strict=True)}
                assert sorted(dict(slots).values()) == list(range(len(slots))), "each buffer needs one slot of its own"

        steps = [(p, cost, is_fence, chance.random() < 0.1, Track.PLAIN, ANY_LANE) for p, cost, is_fence, *_ in window]
        placed |= enumerate(queue.planner.plan_window(steps, queue.retired, [each[0] for each in grouped]), first)
        for number in range(first, queue.newest + 1):
            lane, waits, cover = placed[number]
            assert (lane, cover) == placed[leaders[number]][::2] == placed[cover][::2] and leaders[cover] == cover
            if leaders[number] == number:
                assert all(leaders[wait] == wait == placed[wait][2] for wait in waits), "a wait without an event"
                ordered.add_node(number)
                before = [*waits, *(leaders[done] for done in range(1, queue.retired + 1)), tails.get(lane, 0)]
                ordered.add_edges_from((other, number) for other in before)
                tails[lane] = number

    between = nx.DiGraph((leaders[a], leaders[b]) for a, b in wanted.edges)
    assert nx.is_directed_acyclic_graph(between), "the batches form a cycle"
    assert set(between.edges) <= set(nx.transitive_closure_dag(ordered).edges), "a hazard is not ordered"
    return leaders


sparse = commands.map(lambda command: (command[0][:2], command[1] and not command[0]))


@settings(max_examples=400)
@given(st.lists(st.one_of(sparse, sparse, commands), min_size=8, max_size=60), st.integers(1, 6), st.integers(0, 99))
def test_members_have_no_hazard_batches_no_cycle_and_the_plan_orders_both(program, lanes, seed):
    check_batches(program, lanes, seed)


def test_the_oracle_notices_members_with_a_hazard():
    program = [(writing(1 + index % 5), False) for index in range(40)]
    assert any(len(set(check_batches(program, 4, seed).values())) < 35 for seed in range(5))
    with pytest.raises(AssertionError, match="two members have a hazard"):
        for seed in range(5):
            check_batches(program[::5], 4, seed, lambda parents: [])


def leaders_of(window, widths=WIDE):
    """For (parents, cost) pairs of one kind."""
    commands = [(parents, cost, False, b"k", [number]) for number, (parents, cost) in enumerate(window)]
    return [leader for leader, _, _ in Batcher().group_window(commands, widths)]


def test_chains_written_one_after_the_other_merge_step_by_step():
    window = [([number] if number % 3 else [], 2e-4) for number in range(12)]
    assert leaders_of(window) == [1, 2, 3] * 4


def test_a_chain_that_a_window_cuts_waits_only_for_its_own_batch():
    planner, chains = Queue(4).planner, [[], [1], [2], [], [4], [5], []]  # the third has only begun
    planner.plan_window([(p, 2e-4, False, False, Track.PLAIN, ANY_LANE) for p in chains], 0, [1, 2, 3, 1, 2, 3, 1])
    ((lane, waits, _),) = planner.plan_window([([7], 2e-4, False, False, Track.PLAIN, ANY_LANE)])
    assert (lane, waits) == (1, [1])


def test_a_few_members_do_not_pay_for_a_wide_kernel():
    assert leaders_of([([], 1e-6)] * 3, WIDE[1:]) == [1, 2, 3]
    assert leaders_of([([], 1e-6)] * 5, WIDE[1:]) == [1] * 5
    assert leaders_of([([], 1e-6)] * 18) == [1] * 16 + [17] * 2


def test_a_batch_holds_no_member_up_behind_a_long_one_or_a_late_one():
    assert leaders_of([([], 1e-6), ([], 3e-4), ([], 1e-6), ([], 3e-4)]) == [1, 2, 1, 2]
    assert leaders_of([([], 3e-4), ([], 1e-6), ([1], 1e-6), ([], 1e-6)]) == [1, 2, 3, 2]


@pytest.mark.parametrize(
    ("filled", "parents", "leaders"),
    [
        (0.02, [[], [], [1], [2]], [1, 1, 3, 3]),
        (0.12, [[], [], [1], [2]], [1, 2, 3, 4]),
        (0.12, [[], [], [], []], [1, 1, 1, 1]),
        (0.12, [[], [1], [1], [1]], [1, 2, 2, 2]),
    ],
    ids=["light chains", "heavy chains", "a heavy fan-out", "a heavy fork"],
)
def test_heavy_chains_are_kept_apart(filled, parents, leaders):
    window = [(each, 2e-4, False, b"k", []) for each in parents]
    assert [leader for leader, _, _ in Batcher().group_window(window, WIDE, filled=filled)] == leaders


def test_nothing_merges_across_a_fence():
    window = [([], 1e-6, number == 2, b"k", []) for number in range(5)]
    assert [leader for leader, _, _ in Batcher().group_window(window, WIDE)][:3] == [1, 1, 3]
    assert 1 not in [leader for leader, _, _ in Batcher().group_window(window, WIDE)][2:]


def test_without_a_widened_kernel_company_is_only_noted():
    window = [([], 1e-6, False, b"k", []), ([], 1e-6, False, b"k", []), ([2], 1e-6, False, b"k", [])]
    assert Batcher().group_window(window[:2], None) == [(1, [], True), (2, [], False)]
    assert [has_company for *_, has_company in Batcher().group_window(window, None)] == [True, False, False]
