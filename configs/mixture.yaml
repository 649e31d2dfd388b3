# Each task has its own levels, prompt, verifier and metrics, and follows the schedule on its own.
data:
  task:
    name: mixture
    mix:
      - name: countdown
        weight: 2
        examples: 4
        levels:
          - {min_numbers: 2, max_numbers: 2, max_value: 50}
          - {min_numbers: 3, max_numbers: 3, max_value: 20}
      - name: chain_sum
        levels:
          - {min_terms: 2, max_terms: 2, min_digits: 2, max_digits: 2}
          - {min_terms: 3, max_terms: 3, min_digits: 2, max_digits: 2}
      - name: family_relationships
        levels:
          - {min_family_size: 4, max_family_size: 6}
