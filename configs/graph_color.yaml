data:
  task:
    name: graph_color
