data:
  task:
    name: acre
