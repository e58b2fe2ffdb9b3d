"""The loop IR: a tree of loops and conditions over blocks. The planner builds it, and lowering rewrites it."""
