"""HiRISE files and catalog tables, read into arrays and frames."""
