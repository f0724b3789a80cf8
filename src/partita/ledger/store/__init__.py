"""The ledger's tables, their migrations, and the SQL that reads and writes them."""
