"""The price of a plan, the cap and the ledger."""
