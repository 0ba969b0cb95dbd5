"""The event loop that joins the core to a driver and to the ledger."""
