data:
  task:
    name: n_queens
