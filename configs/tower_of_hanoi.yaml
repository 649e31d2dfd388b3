# There are too few problems to split, so this validates on a level that it never trains on.
data:
  task:
    name: tower_of_hanoi
    options: {min_pegs: 3, max_pegs: 4}
    levels:
      - {min_disks: 2, max_disks: 2}
      - {min_disks: 3, max_disks: 3}
    test_levels:
      - {min_disks: 4, max_disks: 4}
