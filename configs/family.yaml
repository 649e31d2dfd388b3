data:
  task:
    name: family_relationships
