"""What to compute, in what order and on which cluster; failures and progress."""
