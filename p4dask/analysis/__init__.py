"""Tables and figures made from a store."""
