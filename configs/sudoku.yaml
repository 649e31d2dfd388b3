data:
  task:
    name: sudoku
