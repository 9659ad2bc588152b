"""The papers' tables: their jobs, their cost, and our figures beside theirs."""
