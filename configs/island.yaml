data:
  task:
    name: largest_island
    levels:  # its own go up to 50 by 50, which is slow on a CPU
      - {max_rows: 5, max_cols: 5, min_num_islands: 1, min_island_size: 1}
      - {min_rows: 6, min_cols: 6, min_num_islands: 1, min_island_size: 1}
