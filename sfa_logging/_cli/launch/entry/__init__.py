"""Python puts a script's folder on `sys.path`, so this one holds nothing but `sfa_log`."""
