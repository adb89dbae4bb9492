# The sites that may join.
collaborators:
  - site-a
  - site-b
