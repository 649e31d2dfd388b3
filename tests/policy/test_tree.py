import random

from rlmodules.policy.tree import Tree, split_into_trees


def random_sequences(rng):
    """With duplicates, and sequences that are prefixes of others."""
    return [rng.choices([0, 0, 0, 1], k=rng.randint(1, 14)) for _ in range(rng.randint(1, 12))]


def prefixes(sequences):
    return {tuple(sequence[: n + 1]) for sequence in sequences for n in range(len(sequence))}


def test_a_tree_holds_each_prefix_once_and_a_node_sees_only_its_own():
    rng = random.Random(0)
    for _ in range(300):
        sequences = random_sequences(rng)
        tree = Tree.of(sequences)
        assert len(tree.token_ids) == len(prefixes(sequences))
        for sequence, path in zip(sequences, tree.paths, strict=True):
            assert tree.token_ids[path].tolist() == sequence
            assert tree.positions[path].tolist() == list(range(len(sequence)))
            for place, q in enumerate(path):
                assert [k for k in range(len(tree.ends)) if k <= q < tree.ends[k]] == path[: place + 1].tolist()


def test_splitting_keeps_every_sequence_and_the_budget():
    rng = random.Random(1)
    for _ in range(300):
        sequences, budget = random_sequences(rng), rng.randint(1, 40)
        trees = split_into_trees(sequences, budget)
        assert sorted(number for tree in trees for number in tree) == list(range(len(sequences)))
        for members in ([sequences[number] for number in tree] for tree in trees):
            trunk = set.intersection(*(prefixes([member]) for member in members))
            assert len(prefixes(members)) <= max(budget, len(trunk) + budget // 2)


def test_groups_are_not_split_when_they_fit_whole():
    sequences = [[group] * 300 + [episode] * 50 for group in range(4) for episode in range(8)]
    assert split_into_trees(sequences, 1000) == [list(range(start, start + 8)) for start in range(0, 32, 8)]
