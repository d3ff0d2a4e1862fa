"""`compare`, `Comparison` and `Ledger`, whose methods may reach everything below them."""
